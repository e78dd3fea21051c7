// Tells the keeper when a prompt and its tools begin and end, and adds /undo. session.py has the other side.
import { spawn } from "node:child_process";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import readline from "node:readline";

const READ_ONLY = new Set(["read", "grep", "find", "ls"]);
const QUIET_MS = 2000;
const LINES = 15;
const ADVICE = "To work without checkpoints, set box.snapshots = false.";
const VERBS = { added: "delete", removed: "bring back", modified: "restore" };

class Keeper {
  // A pi that the agent starts inherits these, so that its changes count for the same prompt.
  session = process.env.PIBOX_SESSION;
  parent = process.env.PIBOX_PROMPT?.split(" ");
  tools = new Set();
  waiting = [];

  connect() {
    const folder = path.dirname(process.env.PIBOX_CHECKPOINTS);
    const lose = (error) => {
      if (this.input !== input) return;
      this.input = undefined;
      const message = `The keeper of the checkpoints has ended${error?.message ? ` (${error.message})` : ""}. To start it, run \`pibox up\`.`;
      for (const resolve of this.waiting.splice(0)) resolve({ error: { message }, isLost: true });
    };
    let input;
    if (fs.existsSync(`${folder}/keeper`)) {
      // It is detached, so that it outlives a pi that is killed with its process group.
      const child = spawn(`${folder}/keeper`, { detached: true, stdio: ["pipe", "pipe", "ignore"] }).on("error", lose);
      child.unref();
      [input, this.output] = [child.stdin, child.stdout];
      input.unref();
    } else {
      input = this.output = net.connect(`${folder}/checkpoints`);
    }
    this.input = input.on("error", lose);
    this.output.on("close", () => lose());
    readline.createInterface({ input: this.output }).on("error", lose).on("line", (line) => {
      this.waiting.shift()?.(JSON.parse(line));
      if (!this.waiting.length) this.output.unref();
    });
    this.started = this.send({ do: "start", session: this.session, is_child: Boolean(this.parent) }).then((answer) => {
      if (answer.session) process.env.PIBOX_SESSION = this.session = answer.session;
      if (answer.is_off) this.isOff = true;
      return answer;
    });
  }

  send(request) {
    this.output.ref();
    this.input.write(`${JSON.stringify(request)}\n`);
    return new Promise((resolve) => this.waiting.push(resolve));
  }

  async ask(request) {
    if (this.isOff) return {};
    if (!this.input) this.connect();
    const answer = await this.send(request);
    return this.isOff ? {} : answer;
  }
}

// One for the process, because pi loads an extension again for /reload, /new and /fork.
const keeper = (globalThis[Symbol.for("pibox.checkpoints")] ??= new Keeper());
if (!keeper.started) keeper.connect();

function tell(context, text, level = "warning") {
  try {
    if (context.hasUI) context.ui.notify(text, level);
    else process.stderr.write(`pibox: ${text}\n`);
  } catch {
    // pi has replaced the session meanwhile, and refuses its old context.
  }
}

// Waits for a checkpoint. If there is none, pi goes on only if the user says so.
async function checkpoint(pending, context) {
  const notice = setTimeout(tell, QUIET_MS, context, "Taking a checkpoint, so that pi's work can be undone", "info");
  const answer = await pending;
  clearTimeout(notice);
  if (keeper.isOff) return;
  for (const warning of answer.warnings?.splice(0) ?? []) tell(context, warning);
  if (!answer.error) return;
  const canAsk = context.hasUI && process.stdin.isTTY;
  keeper.question ??= canAsk && context.ui.confirm("Continue without checkpoints?", answer.error.message);
  if (await keeper.question) {
    keeper.isOff = true;
    keeper.input?.end();
    process.env.PIBOX_SESSION = "off";
    return;
  }
  fs.writeSync(2, `pibox: pi was stopped, because its work could not be undone. ${answer.error.message} ${ADVICE}\n`);
  if (!canAsk) process.exit(125);
  process.kill(process.pid, "SIGTERM"); // so that pi gives the terminal back
  await new Promise(() => {});
}

function linesOf(plan) {
  const lines = [
    ...plan.changes.map((each) => `${each.by === "both" ? "merge" : VERBS[each.change]} ${each.path}`),
    ...plan.branches.map((each) => `put back ${each.name} in git`),
  ];
  if (!lines.length && Object.values(plan.git_files).some(Boolean)) lines.push("restore git's own files");
  return lines;
}

function shown(lines) {
  const more = lines.length > LINES ? [`and ${lines.length - LINES} more`] : [];
  return [...lines.slice(0, LINES), ...more].map((line) => JSON.stringify(line).slice(1, -1)).join("\n");
}

// Returns what was undone.
async function offerUndo(context, question, request) {
  const plan = await keeper.ask({ do: "plan", ...request });
  if (plan.error) return tell(context, plan.error.message);
  const left = (answer) => answer.not_undone.map((each) => `leave ${each.path}: ${each.reason}`);
  if (!plan.changes || !linesOf(plan).length) return plan.not_undone?.length ? tell(context, shown(left(plan))) : undefined;
  if (context.hasUI && !(await context.ui.confirm(question, shown([...linesOf(plan), ...left(plan)])))) return;
  const done = await keeper.ask({ do: "undo", ...request });
  if (done.error) return tell(context, done.error.message);
  const kept = done.kept.length ? [`Kept, because no tool of that prompt changed them: ${shown(done.kept).replaceAll("\n", ", ")}`] : [];
  const back = done.saved ? [`The changes are undone. To take that back, run \`pibox undo ${done.saved}\`.`] : [];
  tellSoon([...back, ...kept, shown(left(done))].join("\n").trim(), done.not_undone.length ? "warning" : "info");
  return done;
}

// After /tree and /fork, pi draws its screen anew, and may have a new context.
function tellSoon(text, level) {
  setTimeout(() => tell(keeper.context, text, level), 300).unref();
}

function without(entries, others) {
  const ids = new Set(others.map((entry) => entry.id));
  return entries.filter((entry) => !ids.has(entry.id));
}

function marksOf(entries) {
  return entries.filter((entry) => entry.message?.role === "assistant").map((entry) => entry.message.timestamp);
}

export default function (pi) {
  let text = "";
  let mark;

  pi.on("session_start", async (_, context) => {
    keeper.context = context;
    const name = pi.getCommands().some((each) => each.name === "undo") ? "pibox-undo" : "undo";
    pi.registerCommand(name, {
      description: "Take back what the last prompt changed in the workspace",
      async handler(_, context) {
        if (keeper.isOff) return tell(context, "This pi has no checkpoints.");
        if (!context.isIdle()) return tell(context, "Wait until the agent has finished, or interrupt it.");
        const last = await keeper.ask({ do: "last_prompt" });
        if (!last.prompt) return tell(context, last.error?.message ?? "This session has nothing left to undo.", "info");
        const question = `Undo what "${shown([last.text.slice(0, 60)])}" changed?`;
        const done = await offerUndo(context, question, { prompt: last.prompt });
        if (!done?.saved) return;
        const names = shown([...done.changes.map((each) => each.path), ...done.branches.map((each) => `${each.name} in git`)]);
        const content = `For your information: the user has undone what you changed for the prompt "${last.text}". These are as they were before it:\n${names}`;
        pi.sendMessage({ customType: "pibox-undo", content, display: false });
      },
    });
    // On a terminal the user can type meanwhile.
    const started = checkpoint(keeper.started, context);
    if (!process.stdin.isTTY || !context.hasUI) await started;
    else started.catch(() => {}); // the first tool asks again
  });

  pi.on("before_agent_start", (event) => {
    text = event.prompt ?? "";
  });

  pi.on("agent_start", () => {
    keeper.prompt ??= keeper.ask({ do: "prompt", text: text.slice(0, 200), parent: keeper.parent?.[0] });
  });

  pi.on("message_end", ({ message }) => {
    if (message.role === "assistant") mark = keeper.parent ? Number(keeper.parent[1]) : message.timestamp;
  });

  pi.on("tool_call", async (event, context) => {
    if (READ_ONLY.has(event.toolName)) return;
    if (!keeper.tools.size) keeper.ready = beginTools(context);
    keeper.tools.add(event.toolCallId);
    await keeper.ready;
  });

  async function beginTools(context) {
    if (!keeper.input) keeper.prompt = undefined; // the keeper has been replaced since
    keeper.prompt ??= keeper.ask({ do: "prompt", text: text.slice(0, 200), parent: keeper.parent?.[0] });
    for (const pending of [keeper.started, keeper.prompt]) await checkpoint(pending, context);
    await checkpoint(keeper.ask({ do: "tools", mark }), context);
    if (!keeper.isOff) process.env.PIBOX_PROMPT = `${(await keeper.prompt).prompt} ${mark}`;
  }

  pi.on("tool_execution_end", (event) => {
    if (keeper.tools.delete(event.toolCallId) && !keeper.tools.size) keeper.ended = keeper.ask({ do: "tools_ended" });
  });

  // Before version 0.80.4, pi has no agent_settled.
  pi.on("agent_end", (_, context) => {
    const prompt = keeper.prompt;
    setTimeout(async () => {
      try {
        if (prompt && keeper.prompt === prompt && context.isIdle()) await settle();
      } catch {
        // The session has been replaced.
      }
    }, QUIET_MS).unref();
  });

  pi.on("agent_settled", settle);

  async function settle() {
    if (keeper.tools.size) keeper.ended = keeper.ask({ do: "tools_ended" });
    keeper.tools.clear();
    keeper.prompt = undefined;
    text = "";
    keeper.ask({ do: "settled" });
    await keeper.ended; // whatever the user does next must not count as the agent's
  }

  const goBack = async (context, entries) => {
    const marks = marksOf(entries);
    if (!context.hasUI || !marks.length || keeper.isOff) return;
    await offerUndo(context, "Put the files back too?", { marks });
  };

  pi.on("session_tree", async ({ oldLeafId, newLeafId }, context) => {
    const [before, after] = [oldLeafId, newLeafId].map((leaf) => (leaf ? context.sessionManager.getBranch(leaf) : []));
    await goBack(context, without(before, after));
    const { undos } = await keeper.ask({ do: "undone", marks: marksOf(without(after, before)) });
    if (undos?.length) {
      const commands = undos.map((id) => `pibox undo ${id}`).join("; ");
      tellSoon(`The files lack changes from this branch, which were undone. To bring those back, run \`${commands}\`.`, "warning");
    }
  });

  pi.on("session_before_fork", async ({ entryId }, context) => {
    await goBack(context, without(context.sessionManager.getBranch(), context.sessionManager.getBranch(entryId)));
  });
}
