// The part of the probe that watches prompts go through pi. It only records: turn_result.py and costs.py judge.
//
// steps.json lists the prompts, each with the tool that the model then calls. The probe's command runs before each.
import { AsyncLocalStorage } from "node:async_hooks";
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { editBetween, textOf, textsAround } from "./turn-edits.mjs";
import { serveModel } from "./turn-model.mjs";

const STEPS = fileURLToPath(new URL("steps.json", import.meta.url));
const REQUEST_LIMIT = 20; // for one prompt
const RESULT_LIMIT = 2 ** 20;
const PAUSE = 61_000; // between two prompts, so that a clock in the prompt shows another minute

function moveClock(milliseconds) {
  const Real = Date;
  const now = () => Real.now() + milliseconds;
  globalThis.Date = new Proxy(Real, {
    get: (_, key) => (key === "now" ? now : Real[key]),
    apply: () => new Real(now()).toString(),
    construct: (_, given, kind) => Reflect.construct(Real, given.length ? given : [now()], kind),
  });
}

// A hook may have put anything into the request.
function described({ tools, messages }) {
  const list = (given) => (Array.isArray(given) ? given : []);
  return {
    tools: list(tools).map((tool) => ({ name: String(tool?.function?.name ?? ""), json: String(JSON.stringify(tool)) })),
    messages: list(messages).map((message) => ({ role: String(message?.role), text: textOf(message?.content) })),
  };
}

class Turn {
  steps = process.env.PIBOX_PROBE_MODE === "turn" ? JSON.parse(fs.readFileSync(STEPS, "utf8")) : [];
  step = -1; // while pi starts
  requests = 0; // in this step
  calls = 0; // of hooks
  isRequestComing = false;
  times = {}; // what each extension has added to the start, in milliseconds
  running = new AsyncLocalStorage(); // the extension whose hook has led to the code that runs now

  constructor(pi, { note, real }) {
    Object.assign(this, { pi, real, note: (event) => note({ step: this.step, ...event }) });
    // An extension can ask the model too. pi's own requests are those that pass this hook.
    pi.on("before_provider_request", () => void (this.isRequestComing = true));
    pi.on("tool_result", ({ toolCallId }) => {
      if (toolCallId === `call-${this.step}`) this.note({ executed: true }); // not for a call that was refused
    });
    pi.on("message_end", ({ message }) => {
      if (message.toolCallId === `call-${this.step}`) {
        this.note({ result: { is_error: Boolean(message.isError), text: textOf(message.content).slice(0, RESULT_LIMIT) } });
      } else if (message.stopReason === "error") {
        this.note({ refused: message.errorMessage ?? "" });
      }
    });
    process.on("uncaughtExceptionMonitor", (error) => this.noteError(this.running.getStore(), "", error));
    this.readPisMessages();
  }

  // pi prints each extension's load time, and each result of a hook that it cannot use.
  readPisMessages() {
    const print = console.error;
    console.error = (...given) => {
      const text = typeof given[0] === "string" ? given[0] : "";
      const [, loaded, milliseconds] = text.match(/^ {2}(.+) (?:module import|factory): (\d+)ms$/) ?? [];
      const [, file, message] = text.match(/^Extension error \((.+?)\): (.*)/s) ?? [];
      if (loaded) this.addTime(this.real(loaded), Number(milliseconds));
      if (file && this.step >= 0) this.note({ reported: { file: this.real(file), message } });
      if (!/^(\n--- Startup Timings|-+\n$| {2}.+: \d+ms$)/.test(text)) print(...given);
    };
  }

  addTime(file, milliseconds) {
    this.times[file] = (this.times[file] ?? 0) + milliseconds;
  }

  noteError(file, hook, error) {
    const { name = "Error", message = error, stack = "" } = error ?? {};
    this.note({ error: { file: file ?? "", hook, name: String(name), message: String(message), stack: String(stack) } });
  }

  watch(extensions, runtime) {
    this.extensions = extensions;
    for (const action of ["sendMessage", "sendUserMessage", "setActiveTools"]) {
      let act = runtime[action]; // pi sets the real one later
      const watched = (first, ...rest) => {
        const text = action === "setActiveTools" ? "" : textOf(action === "sendMessage" ? first?.content : first);
        this.note({ acted: { file: this.running.getStore() ?? "", action, text } });
        return act(first, ...rest);
      };
      Object.defineProperty(runtime, action, { get: () => watched, set: (given) => (act = given) });
    }
  }

  async aroundHook({ file, hook, index }, event, run) {
    if (this.step < 0) return this.aroundStartHook(file, run);
    const call = this.calls++;
    const before = textsAround(hook, event);
    this.note({ entered: { call, file, hook } });
    try {
      const result = await this.running.run(file, run);
      if (before) this.note({ edit: { file, hook, index, ...editBetween(before, textsAround(hook, event, result)) } });
      if (hook === "before_agent_start" && result?.message) {
        this.note({ acted: { file, action: hook, text: textOf(result.message.content) } });
      }
      if (hook === "input" && result?.action === "handled") this.note({ swallowed: file });
      return result;
    } catch (error) {
      this.noteError(file, hook, error);
      throw error;
    } finally {
      this.note({ left: call });
    }
  }

  async aroundStartHook(file, run) {
    const began = performance.now();
    try {
      return await this.running.run(file, run);
    } finally {
      this.addTime(file, performance.now() - began);
    }
  }

  answer(request) {
    if (!this.isRequestComing) return undefined;
    this.isRequestComing = false;
    const { tool, input = { path: STEPS }, is_check: isCheck } = this.steps[this.step] ?? {};
    this.note({ request: isCheck || this.requests > 1 ? {} : described(request) });
    if (++this.requests > REQUEST_LIMIT) {
      this.note({ endless: REQUEST_LIMIT });
      process.exit(0);
    }
    const isOffered = tool && described(request).tools.some(({ name }) => name === tool);
    return this.requests === 1 && (isOffered || isCheck) ? { id: `call-${this.step}`, tool, input } : undefined;
  }

  noteDefinitions() {
    const definitions = this.extensions.flatMap((extension) =>
      [...extension.tools.values()].map(({ definition: { name, parameters, promptSnippet, promptGuidelines } }) => {
        const texts = [promptSnippet, promptGuidelines].flat().filter((text) => typeof text === "string");
        return { file: this.real(extension.path), name: String(name), parameters, texts };
      }),
    );
    this.note({ definitions });
  }

  // Prepares for the next prompt. Returns false after the last.
  async nextStep(context) {
    if (this.step < 0) this.note({ times: this.times });
    await context.waitForIdle();
    if (this.step < 2 && this.steps.length) this.noteDefinitions(); // a hook may have registered more tools
    this.note({ finished: true });
    this.step++;
    this.requests = 0;
    const { tool, is_check: isCheck } = this.steps[this.step] ?? {};
    if (this.step === this.steps.length) return false;
    if (this.step === 1) moveClock(PAUSE);
    if (context.model?.provider !== "pibox-probe") await this.pi.setModel(context.modelRegistry.find("pibox-probe", "none"));
    if (isCheck) this.pi.setActiveTools([...new Set([...this.pi.getActiveTools(), tool])]);
    return true;
  }
}

export async function prepare(pi, probe) {
  const turn = new Turn(pi, probe);
  turn.provider = await serveModel((request) => turn.answer(request));
  return turn;
}
