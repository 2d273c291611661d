// A small AG-UI client with no build step. Any other, such as @ag-ui/client, works with the same endpoint.

const RETRY_MILLISECONDS = 1000;
const element = (id) => document.getElementById(id);
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const threadId = location.hash.slice(1) || "main";
const answers = [];
let messages = [];
let interrupts = [];

function post(path, body) {
  return fetch(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
}

// With no message and no answers, a run only reconnects. Sending either again is safe, so any failure is retried.
async function run(input = {}) {
  setRunning(true);
  for (;;) {
    try {
      const response = await post("agent", { threadId, runId: newId(), messages: [], ...input });
      if (response.status >= 400 && response.status < 500) {
        // The message was not taken, so it goes back in the box.
        element("compose").elements.text.value ||= input.messages?.[0].content ?? "";
        if (response.status === 409) {
          // Another tab has begun a turn. Follow that.
          input = {};
          continue;
        }
        element("status").textContent = (await response.json()).detail;
        break;
      }
      if (response.ok && (await readEvents(response))) break;
    } catch {
      // The server is away, or the connection broke.
    }
    element("status").textContent = "Reconnecting…";
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
  setRunning(false);
  await showAccount();
}

// Gives true if the run came to its end.
async function readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let last;
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      last = JSON.parse(line.slice("data: ".length));
      apply(last);
    }
    render();
  }
  return ["RUN_FINISHED", "RUN_ERROR"].includes(last?.type);
}

function reply(id) {
  if (!messages.some((each) => each.id === id)) messages.push({ id, role: "assistant" });
  return messages.find((each) => each.id === id);
}

function apply(event) {
  switch (event.type) {
    case "CUSTOM":
      if (event.name === "tackroom.waiting") element("status").textContent = "Waiting for our staff…";
      break;
    case "MESSAGES_SNAPSHOT":
      element("status").textContent = "";
      messages = event.messages;
      break;
    case "TEXT_MESSAGE_CONTENT":
      reply(event.messageId).content = (reply(event.messageId).content ?? "") + event.delta;
      break;
    case "TOOL_CALL_START":
      reply(event.parentMessageId).toolCalls ??= [];
      reply(event.parentMessageId).toolCalls.push({ function: { name: event.toolCallName, arguments: "" } });
      break;
    case "TOOL_CALL_ARGS":
      messages.findLast((each) => each.toolCalls).toolCalls.at(-1).function.arguments += event.delta;
      break;
    case "TOOL_CALL_RESULT":
      messages.push({ id: event.messageId, role: "tool", content: event.content });
      break;
    case "RUN_FINISHED":
      interrupts = event.outcome.interrupts ?? [];
      break;
    case "RUN_ERROR":
      element("status").textContent = event.message;
      break;
  }
}

// Only as text, since models and tools may write anything.
function make(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text, ...properties });
}

function render() {
  const rows = [];
  for (const message of messages) {
    if (message.content) rows.push(make("li", message.content, { className: message.role }));
    for (const call of message.toolCalls ?? []) {
      rows.push(make("li", `${call.function.name} ${call.function.arguments}`, { className: "call" }));
    }
  }
  element("messages").replaceChildren(...rows);
  element("approvals").replaceChildren(...interrupts.map(approval));
  element("compose").scrollIntoView({ block: "nearest" });
}

function approval(interrupt) {
  const row = make("p", `Refund order ${interrupt.metadata.tackroom.arguments.order}?`);
  row.append(make("button", "Confirm", { onclick: () => answer(interrupt, true) }));
  row.append(make("button", "Decline", { onclick: () => answer(interrupt, false) }));
  return row;
}

function answer(interrupt, approved) {
  answers.push({ interruptId: interrupt.id, status: "resolved", payload: { approved } });
  interrupts = interrupts.filter((each) => each !== interrupt);
  render();
  if (!interrupts.length) run({ resume: answers.splice(0) });
}

function setRunning(isRunning) {
  element("stop").hidden = !isRunning;
  element("send").disabled = isRunning || interrupts.length > 0;
}

async function showAccount() {
  const response = await fetch("account");
  element("sign-in").hidden = response.ok;
  element("new").hidden = !response.ok;
  document.querySelector("main").hidden = !response.ok;
  if (response.ok) {
    const { customer, orders } = await response.json();
    const lines = orders.map((order) => `order ${order.number}: ${order.refunds ? "refunded" : "paid"}`);
    element("account").textContent = [customer, ...lines].join(" · ");
  }
  return response.ok;
}

element("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  await post("sign-in", { name: event.target.elements.name.value });
  if (await showAccount()) run();
};
element("compose").onsubmit = (event) => {
  event.preventDefault();
  run({ messages: [{ id: newId(), role: "user", content: event.target.elements.text.value }] });
  event.target.reset();
};
element("stop").onclick = () => fetch(`agent?${new URLSearchParams({ threadId })}`, { method: "DELETE" });
element("new").onclick = () => (location.hash = newId());
addEventListener("hashchange", () => location.reload());
if (await showAccount()) run();
