# Reads settings.json, and gives each entry of packages[] with the package that pi takes it for.
# $agent and $home are the user's folders.

def trimmed: sub("^\\s+"; "") | sub("\\s+$"; "");

# Lexical, as in pi: symlinks are not followed.
def normalised:
  reduce (split("/")[] | select(. != "" and . != ".")) as $part
    ([]; if $part == ".." then .[:-1] else . + [$part] end)
  | "/" + join("/");

def local_path:
  trimmed
  | if . == "~" or startswith("~/") then $home + .[1:]
    elif startswith("file://") then sub("^file://(localhost)?"; "") | sub("[?#].*"; "") | @urid
    elif startswith("/") then .
    else $agent + "/" + . end
  | normalised;

def npm_name: ltrimstr("npm:") | trimmed | sub("(?<name>.)@.+$"; "\(.name)");

# Gives nothing for what pi does not take for a repository.
def repository:
  trimmed
  | select(test("^(git:|(https?|ssh)://)"))
  | (if startswith("git://") then . else ltrimstr("git:") | trimmed end)
  | sub("^github:"; "github.com/") | sub("^gitlab:"; "gitlab.com/") | sub("^bitbucket:"; "bitbucket.org/")
  | sub("^git@(?<host>[^:/]+):"; "\(.host)/")
  | sub("^[a-z+]+://([^/@]*@)?(?<host>[^/:]+)(:[0-9]+)?"; "\(.host | ascii_downcase)")
  | sub("^(www\\.)?github\\.com/(?<path>[^/]+/[^/]+)(/tree/.*)?"; "github.com/\(.path)")
  | sub("[#@].*$"; "") | sub("/+$"; "") | rtrimstr(".git")
  | (if test("^[^/.]+/[^/]+$") then "github.com/" + . else . end)
  | select(test("^[^/]+/[^/]+/."));

def identity:
  if startswith("npm:") then "npm:" + npm_name
  else ("git:" + repository) // ("local:" + local_path) end;

def kinds: "extensions", "skills", "prompts", "themes";

[ .packages // [] | to_entries[] | .key as $index | .value
  | (if type == "object" then .source else . end) as $source
  | (if type == "object" then . else {} end) as $options
  | { index: $index, entry: . }
  + if ($source | type) != "string" or ($source | trimmed) == "" then { identity: null }
    else
      { identity: ($source | identity),
        filters: ($options | with_entries(select(.key | IN(kinds, "autoload")))),
        off: ([$options[kinds] | . == [] or (. == null and $options.autoload == false)] | all) }
    end ]
