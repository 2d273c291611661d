"""The same world, changed by a workflow with a parallel group, a sleep, an approval and an agent's run."""

from tackroom import Agent, Call, Flow, tool, workflow
from tackroom.testing import ScriptedModel, say
from tests.crash import scenario


class Process(scenario.Process):
    def agent(self):
        @tool(idempotent=True)
        async def charge(call: Call[None]) -> str:
            self.happen(f"charge {call.key}")
            return "charged"

        async def email(to: str, call: Call[None]) -> str:
            self.happen(f"email-{to} {call.key}")
            return "sent"

        async def pay(amount: int, call: Call[None]) -> int:
            self.happen(f"pay {call.key}")
            return amount

        writer = Agent(ScriptedModel([say("b")]), name="writer")

        @workflow(store=self.plan.folder / "home", checks=[lambda output: output == ["charged", "sent", "sent", 500]])
        async def settle(flow: Flow, task: str) -> list[str | int]:
            async def later():
                await flow.sleep(0.01)
                return await flow.call(email, (await flow.run(writer, task)).output)

            done = await flow.parallel(flow.call(charge), flow.call(email, "a"), later())
            return [*done, await flow.call(pay, 500) if await flow.approve("Pay?") else 0]

        return settle
