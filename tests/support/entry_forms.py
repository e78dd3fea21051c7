"""Spellings of a packages[] entry, each with the package that pi takes it for."""

HOME = "/home/developer"
FORMS = {
    "npm:x": ["npm:x", "npm:x@1.2", "npm: x ", "npm:x@>=1 <2"],
    "npm:@scope/x": ["npm:@scope/x", "npm:@scope/x@1.2"],
    "git:github.com/o/x": [
        *("git:github.com/o/x", "git:github.com/o/x@v1", "git:github.com/o/x@feature/y", "git:github:o/x", "git:o/x"),
        *(
            "https://github.com/o/x",
            "https://github.com/o/x.git",
            "https://github.com/o/x/",
            "https://github.com/o/x#v1",
        ),
        *("ssh://git@github.com/o/x", "git:git@github.com:o/x.git", "git:https://github.com/o/x@v1"),
        *(
            "git://github.com/o/x",
            "https://www.github.com/o/x",
            "https://github.com/o/x/tree/main",
            "git: github.com/o/x",
        ),
    ],
    "git:git.example.com/group/sub/x": [
        *("https://git.example.com/group/sub/x.git", "git:git.example.com/group/sub/x@v1"),
        *("ssh://git@git.example.com:2222/group/sub/x", "git:git@git.example.com:group/sub/x"),
    ],
    "local:/opt/x": [
        *("/opt/x", "/opt/x/", " /opt//x ", "//opt/x", "/opt/y/../x/.", "../../../../opt/x", "~/../../opt/x"),
        *("file:///opt/x", "file://localhost/opt/%78"),
    ],
    "local:/opt/x/one.ts": ["/opt/x/one.ts"],
    f"local:{HOME}/x": ["~/x", "../../x"],
    # These look like something else, and load nothing.
    **{
        f"local:{HOME}/.pi/agent/{form.replace('//', '/').strip()}": [form]
        for form in ("git@github.com:o/x", "github:o/x", "github.com/o/x", "git+https://github.com/o/x", "$HOME/x", "*")
    },
    f"local:{HOME}/.pi/agent/npm:x": [" npm:x"],
}
IDENTITIES = {form: identity for identity, forms in FORMS.items() for form in forms}
