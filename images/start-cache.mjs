// Lets pi skip work that gives the same result at every start, because /opt never changes.
//
// The build records V8's code for each module that jiti has transpiled, and the file to which each import led. No
// package's code is changed. Whatever is not in the record, or no longer matches it, takes pi's usual path.
import fs from "node:fs";
import module from "node:module";
import { fileURLToPath } from "node:url";

// An `import` of these would also load all their lazy exports.
const vm = process.getBuiltinModule("node:vm");
const { crc32 } = process.getBuiltinModule("node:zlib");

const BAKED = "/var/cache/pibox/start";
const JITI_MODULE = /^\((async )?function \(exports, require, module, __filename, __dirname, jitiImport, jitiESMResolve\) /;
const STAMP_LENGTH = 64; // at most, with what follows it
const CHANGES_RESOLUTION = /(^|\s)(-r|--require|--import|--(experimental-)?loader|--preserve-symlinks)/;

// What the build recorded.
class Replay {
  constructor() {
    Object.assign(this, JSON.parse(fs.readFileSync(`${BAKED}/index.json`, "utf8")));
    this.code = fs.readFileSync(`${BAKED}/code.bin`);
  }

  // V8 refuses the code of another Node by itself, but of the source it compares only the length.
  compile(source, options) {
    const [checksum, start, end] = this.scripts[options.filename] ?? [];
    const cachedData = checksum === crc32(source) ? this.code.subarray(start, end) : undefined;
    return new vm.Script(source, { ...options, cachedData });
  }

  resolveForJiti(importer, specifier) {
    const file = this.jiti[importer]?.[specifier];
    return file && fs.existsSync(file) ? file : specifier;
  }

  resolveForNode(specifier, context, nextResolve) {
    const [url, format] = this.node[context.parentURL]?.[requestOf(specifier, context)] ?? [];
    return url && fs.existsSync(fileURLToPath(url)) ? { url, format, shortCircuit: true } : nextResolve(specifier, context);
  }
}

// Watches one start, and writes the record into `folder` when pi exits. `roots` are the folders that never change.
class Recording {
  scripts = new Map();
  jiti = {};
  node = {};

  constructor({ folder, roots }) {
    this.isFixed = (place) => roots.some((root) => place?.startsWith(`${root}/`) || place?.startsWith(`file://${root}/`));
    process.on("exit", () => this.save(folder));
  }

  compile(source, options) {
    const script = new vm.Script(source, options);
    if (this.isFixed(options.filename)) this.scripts.set(options.filename, { script, checksum: crc32(source) });
    return script;
  }

  // Only relative imports: what a bare name means depends on the modules that pi supplies.
  resolveForJiti(importer, specifier, resolve) {
    const url = /^\.\.?\//.test(specifier) && this.isFixed(importer) && resolve(specifier, { try: true });
    if (url && this.isFixed(url)) (this.jiti[importer] ??= {})[specifier] = fileURLToPath(url);
    return specifier;
  }

  resolveForNode(specifier, context, nextResolve) {
    const request = requestOf(specifier, context);
    const found = nextResolve(specifier, context);
    if (this.isFixed(context.parentURL) && this.isFixed(found.url)) {
      (this.node[context.parentURL] ??= {})[request] = found.format ? [found.url, found.format] : [found.url];
    }
    return found;
  }

  // By now each script's code includes the functions that the start has called.
  save(folder) {
    const scripts = {};
    const parts = [];
    let end = 0;
    for (const [file, { script, checksum }] of this.scripts) {
      parts.push(script.createCachedData());
      scripts[file] = [checksum, end, (end += parts.at(-1).length)];
    }
    fs.mkdirSync(folder, { recursive: true });
    fs.writeFileSync(`${folder}/code.bin`, Buffer.concat(parts));
    fs.writeFileSync(`${folder}/index.json`, JSON.stringify({ scripts, jiti: this.jiti, node: this.node }));
  }
}

const requestOf = (specifier, context) => `${[...context.conditions]} ${specifier}`;

// jiti ends a module with a comment when it comes from jiti's cache, and not when it has just been transpiled.
function withoutStamp(source) {
  return source.slice(0, -STAMP_LENGTH) + source.slice(-STAMP_LENGTH).replace(/ \/\* v\d+-\w+ \*\/\n/, "");
}

function install(cache) {
  const { runInThisContext } = vm;
  vm.runInThisContext = function (source, options) {
    if (!options?.filename?.startsWith("/opt/") || !JITI_MODULE.test(source)) return runInThisContext(source, options);
    const run = cache.compile(withoutStamp(source), options).runInThisContext(options);
    return (exports, require, module, file, folder, jitiImport, resolve) => {
      const load = (specifier, ...rest) => {
        const isPlain = typeof specifier === "string" && !rest.length;
        return jitiImport(isPlain ? cache.resolveForJiti(file, specifier, resolve) : specifier, ...rest);
      };
      return run(exports, require, module, file, folder, load, resolve);
    };
  };

  // `require` can be given other folders to search, which a hook is not told of. So only `import` is looked up.
  module.registerHooks({
    resolve: (specifier, context, nextResolve) =>
      [...context.conditions].includes("import")
        ? cache.resolveForNode(specifier, context, nextResolve)
        : nextResolve(specifier, context),
  });
}

const { PIBOX_RECORD_START: toRecord, NODE_OPTIONS: nodeOptions = "", JITI_EXTENSIONS: jitiExtensions } = process.env;
delete process.env.PIBOX_RECORD_START; // or a pi that an extension starts would write the record too
if (toRecord) {
  install(new Recording(JSON.parse(toRecord)));
} else if (!jitiExtensions && !CHANGES_RESOLUTION.test([nodeOptions, ...process.execArgv].join(" "))) {
  try {
    install(new Replay());
  } catch {
    // pi starts as it does without a record
  }
}
