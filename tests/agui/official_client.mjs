// Plays one conversation with the protocol's own client, which refuses any event that is out of place.
import { createRequire } from "node:module";

const [modules, url] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${modules}/`)("@ag-ui/client");
const connect = () => new HttpAgent({ url, threadId: "thread", headers: { "x-user": "alice" } });
const shown = (agent) =>
  agent.messages
    .filter((each) => each.role !== "reasoning")
    .map((each) => [each.role, each.content ?? null, ...(each.toolCalls ?? []).map((call) => call.function.name)]);

const agent = connect();
agent.addMessage({ id: "first", role: "user", content: "Refund 250" });
await agent.runAgent();
const [interrupt] = agent.pendingInterrupts;
const callId = agent.messages.at(-1).toolCalls[0].id;
const payload = { approved: true, editedArgs: { amount: 200 } };
const { result } = await agent.runAgent({ resume: [{ interruptId: interrupt.id, status: "resolved", payload }] });
const reloaded = connect();
await reloaded.runAgent();
const namesItsCall = interrupt.toolCallId === callId;
console.log(JSON.stringify({ namesItsCall, result, live: shown(agent), reloaded: shown(reloaded) }));
