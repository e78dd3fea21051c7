// Runs inside the real pi as its first extension, and reports what pi loaded.
// Each line of the journal is written at once, so a pi that hangs or exits still says how far it got.
import fs from "node:fs";
import { Session } from "node:inspector";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath, pathToFileURL } from "node:url";

const { PIBOX_PROBE_JOURNAL: journal, PIBOX_PROBE_NONCE: nonce, PIBOX_PROBE_MODE: mode } = process.env;
const LATE_TIME = 5000; // for a tool that a package registers in the background
const note = (event) => fs.appendFileSync(journal, `${JSON.stringify({ nonce, ...event })}\n`);

function real(file) {
  try {
    return fs.realpathSync(file);
  } catch {
    return file; // a built-in has a label, not a file
  }
}

// pi loads extensions one after another, and reads each one's source first.
function noteSourcesRead() {
  const read = fs.readFileSync;
  const pisOwn = [real(process.argv[1]).replace(/\/dist\/.*/, "/"), path.join(os.tmpdir(), "jiti/")];
  const isSource = (file) => /\.[cm]?[jt]sx?$/.test(file) && !pisOwn.some((folder) => file.startsWith(folder));
  fs.readFileSync = function (file, ...rest) {
    if (typeof file === "string" && isSource(file)) note({ read: real(file) });
    return read.call(this, file, ...rest);
  };
  return () => (fs.readFileSync = read);
}

// Passes each call of an extension's hooks through `around`, also for the hooks that the extension adds later.
function watchHooks(extension, around) {
  const get = extension.handlers.get.bind(extension.handlers);
  const originals = new WeakMap();
  const file = real(extension.path);
  extension.handlers.get = (hook) => {
    const handlers = get(hook);
    handlers?.forEach((handler, index) => {
      if (originals.has(handler)) return;
      handlers[index] = (event, ...rest) => around({ file, hook, index }, event, () => handler(event, ...rest));
      originals.set(handlers[index], handler);
    });
    // This is how pi finds a hook that the extension takes away again.
    if (handlers) handlers.indexOf = (wanted) => handlers.findIndex((each) => originals.get(each) === wanted);
    return handlers;
  };
}

async function noteStartHook({ file, hook }, run) {
  note({ hook: file });
  try {
    return await run();
  } catch (error) {
    note({ thrown: { file, message: `${hook}: ${error?.message ?? error}` } });
    throw error;
  }
}

// The probe reads parts of pi that are not in its extension API, and that a new version may move.
function giveUp(error) {
  note({ unsupported: String(error?.message ?? error) });
  process.exit(0);
}

// The extension API lists tools and commands only. Hooks, flags, themes and errors are with pi's resource loader.
async function watchLoader(onLoaded) {
  const sdk = await import(pathToFileURL(path.join(path.dirname(real(process.argv[1])), "index.js")));
  const { prototype } = sdk.DefaultResourceLoader;
  const getExtensions = prototype.getExtensions;
  if (!getExtensions) throw new Error("DefaultResourceLoader has no getExtensions");
  prototype.getExtensions = function () {
    prototype.getExtensions = getExtensions;
    try {
      onLoaded(this);
    } catch (error) {
      giveUp(error);
    }
    return getExtensions.call(this);
  };
}

// pi passes in silence over what a manifest names in vain, and over a link to nothing.
function missingFiles(root, kind) {
  let declared;
  try {
    declared = JSON.parse(fs.readFileSync(path.join(root, "package.json"), "utf8").trim()).pi[kind].slice();
  } catch {
    declared = fs.existsSync(path.join(root, kind)) ? [kind] : []; // pi's conventional folder
  }
  return declared.filter((entry) => typeof entry === "string" && !/^[!+-]/.test(entry)).flatMap((entry) => {
    const found = (/[*?]/.test(entry) ? fs.globSync(entry, { cwd: root }) : [entry]).map((f) => path.resolve(root, f));
    const folders = found.filter((file) => fs.statSync(file, { throwIfNoEntry: false })?.isDirectory());
    const inside = folders.flatMap((folder) => fs.readdirSync(folder).map((name) => path.join(folder, name)));
    return (found.length ? [...found, ...inside] : [path.resolve(root, entry)]).filter((file) => !fs.existsSync(file));
  });
}

// Every script that V8 has compiled in this process, oldest first, whoever loaded it.
function compiledScripts() {
  const scripts = [];
  const session = new Session();
  session.connect();
  session.on("Debugger.scriptParsed", ({ params }) => scripts.push(params));
  session.post("Debugger.enable");
  session.disconnect();
  const urls = scripts.sort((a, b) => a.scriptId - b.scriptId).map((script) => script.url);
  return urls.map((url) => (url.startsWith("file:") ? fileURLToPath(url) : url)).filter((file) => path.isAbsolute(file));
}

// Each of pi's packages that was loaded from elsewhere than the running pi, with the extension's script before it.
function secondCopies() {
  const running = real(process.argv[1]);
  const install = running.slice(0, running.lastIndexOf("/dist/") + 1);
  const own = running.startsWith(`${install}dist/bundle/`) ? `${install}dist/bundle/` : install; // older: no bundle
  const pattern = /^.*\/node_modules\/@(earendil-works|mariozechner)\/pi-(coding-agent|agent-core|ai|tui)(?=\/(?!node_modules\/))/;
  const scripts = compiledScripts();
  if (!scripts.includes(running)) return null; // V8 did not answer
  const copies = new Map();
  let before = "";
  for (const file of scripts.filter((each) => !each.startsWith(own))) {
    const [folder] = file.match(pattern) ?? [];
    if (folder && !copies.has(folder)) copies.set(folder, before);
    if (!folder && !file.startsWith(install)) before = file;
  }
  return [...copies].map(([name, file]) => ({ name, file }));
}

const item = (name, file) => ({ name, file: real(file ?? "") });

function toolsOf(pi, loader) {
  const active = new Set(pi.getActiveTools());
  return {
    tools: pi.getAllTools().map((tool) => item(tool.name, tool.sourceInfo?.path)),
    inactive: pi.getAllTools().filter((tool) => !active.has(tool.name)).map((tool) => item(tool.name, tool.sourceInfo?.path)),
    registered_tools: loader.getExtensions().extensions.flatMap((e) => [...e.tools.keys()].map((name) => item(name, e.path))),
  };
}

// wanted.json has the tools that pibox expects, by the folder of their package. It may come after pi has started.
async function wantedTools() {
  const file = new URL("wanted.json", import.meta.url);
  while (!fs.existsSync(file)) await sleep(5);
  return Object.entries(JSON.parse(fs.readFileSync(file, "utf8"))).map(([root, names]) => [`${real(root)}/`, names]);
}

// Returns the folders of the packages that lack one of those.
function lacking(wanted, { tools }) {
  const has = (root, name) => tools.some((tool) => tool.name === name && `${tool.file}/`.startsWith(root));
  return wanted.filter(([root, names]) => !names.every((name) => has(root, name))).map(([root]) => root);
}

function report(pi, loader, context) {
  const origin = ({ sourceInfo: { source, path: file, scope } }) => ({ ...item(source, file), given: file, scope });
  const agent = process.env.PI_CODING_AGENT_DIR?.replace(/^~/, os.homedir()) || path.join(os.homedir(), ".pi/agent");
  const mcpFiles = [agent, ...(context.isProjectTrusted?.() ? [".pi"] : [])].map((folder) => path.join(folder, "mcp.json"));
  const commands = pi.getCommands().filter((command) => command.source !== "skill");
  const { extensions, warnings = [] } = loader.getExtensions();
  const { skills } = loader.getSkills();
  const each = (pick) => extensions.flatMap((e) => [...pick(e).keys()].map((name) => item(name, e.path)));
  const { themes } = loader.getThemes();
  const packaged = [...extensions, ...skills, ...commands, ...themes].filter((x) => x.sourceInfo?.origin === "package");
  const roots = [...new Set(packaged.filter((x) => x.sourceInfo.source !== x.path).map((x) => x.sourceInfo.baseDir))];
  const missing = (kind) => roots.flatMap((root) => missingFiles(root, kind)).map((file) => ({ name: file, file }));
  const diagnostics = [loader.getSkills(), loader.getPrompts(), loader.getThemes()].flatMap((x) => x.diagnostics);
  diagnostics.push(...warnings.map(({ path, warning }) => ({ path, message: warning })));
  // pi's own words are left out, as they can quote a key from the file.
  if (context.modelRegistry.getError?.()) diagnostics.push({ path: "models.json", message: "pi reports an error in it" });
  return {
    ...toolsOf(pi, loader),
    mcp_files: mcpFiles.filter((file) => fs.existsSync(file)).map((file) => item(file, file)),
    mcp_servers: (pi.getMcpServers?.() ?? []).map(({ name, config }) => ({ name, config: JSON.stringify(config) })),
    commands: commands.map((command) => item(command.name, command.sourceInfo?.path)),
    skills: skills.map((skill) => item(skill.name, skill.filePath)),
    themes: themes.map((theme) => item(theme.name, theme.sourcePath)),
    flags: each((extension) => extension.flags),
    hooks: each((extension) => extension.handlers),
    extensions: extensions.map((extension) => item(extension.path, extension.path)),
    origins: [...extensions, ...skills, ...commands, ...themes].filter((x) => x.sourceInfo).map(origin),
    project: [{ name: context.isProjectTrusted?.() ? "trusted" : "untrusted", file: context.cwd }],
    missing: missing("extensions"),
    missing_resources: ["skills", "prompts", "themes"].flatMap(missing),
    second_copies: secondCopies(),
    warnings: diagnostics.map((diagnostic) => item(diagnostic.message, diagnostic.path)),
  };
}

export default async function (pi) {
  let loader;
  let stopNotingSources;
  let hasReported = false;
  let wanted = [];
  let late; // the packages whose hooks may see the prompt
  const turn = mode ? await (await import("./turn.mjs")).prepare(pi, { note, real }) : undefined;
  // ask_mcp.py asks the MCP servers. This pi could exit while it renews a login, which would lose that.
  const isMuted = ({ file }) =>
    file === "builtin:mcp" || (late && ![real(fileURLToPath(import.meta.url)), ...late].some((root) => `${file}/`.startsWith(root)));
  await watchLoader((found) => {
    loader = found;
    stopNotingSources();
    const { extensions, errors, runtime } = loader.getExtensions();
    note({ errors: errors.map((error) => ({ file: real(error.path), message: error.error })) });
    note({ loaded: extensions.map((extension) => real(extension.path)) });
    turn?.watch(extensions, runtime);
    for (const extension of extensions) {
      watchHooks(extension, (call, event, run) => {
        if (!turn && isMuted(call)) return undefined;
        const watched = turn ? () => turn.aroundHook(call, event, run) : run;
        const isStarting = !hasReported && ["session_start", "resources_discover"].includes(call.hook);
        return isStarting ? noteStartHook(call, watched) : watched();
      });
    }
  }).catch(giveUp);
  stopNotingSources = noteSourcesRead();

  // The model that pi is started with, so that no prompt can reach one of the user's logins.
  const answersNothing = {
    api: "pibox-probe",
    baseUrl: "pibox-probe:",
    streamSimple() {
      throw new Error("pibox's probe has no model");
    },
  };
  pi.registerProvider("pibox-probe", {
    ...(turn?.provider ?? answersNothing),
    apiKey: "none",
    models: [
      {
        id: "none",
        name: "none",
        reasoning: false,
        input: ["text"],
        cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
        contextWindow: 200000,
        maxTokens: 4096,
      },
    ],
  });

  // Some packages register their tools only for a prompt. It ends here, before pi has built a request for any model.
  pi.on("context", async () => {
    if (!late) return;
    for (const end = Date.now() + LATE_TIME; Date.now() < end && lacking(wanted, toolsOf(pi, loader)).length; ) await sleep(20);
    note({ later: toolsOf(pi, loader) });
    process.exit(0);
  });

  pi.registerCommand(`pibox-probe-${nonce}`, {
    description: "Report what pi loaded",
    async handler(_, context) {
      try {
        if (!hasReported && mode !== "timing") note({ report: report(pi, loader, context) });
        else if (mode === "turn" && turn.step < 2) await context.waitForIdle().then(() => note({ later: toolsOf(pi, loader) }));
        hasReported = true;
        if (await turn?.nextStep(context)) return;
        if (!turn && !late) {
          wanted = await wantedTools();
          late = process.env.PIBOX_PROBE_ALL ? ["/"] : lacking(wanted, toolsOf(pi, loader));
          if (late.length) return;
        }
      } catch (error) {
        giveUp(error);
      }
      process.exit(0);
    },
  });
}
