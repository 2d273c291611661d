"""Usage: python with_langgraph.py MODEL TASK"""

import sys
from pathlib import Path

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def write_file(path: str, content: str) -> str:
    """Write a text file."""
    return f"Wrote {Path(path).write_text(content)} characters."


model = ChatOpenAI(model=sys.argv[1], use_responses_api=False).bind_tools([write_file])
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([write_file]))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
print(graph.compile().invoke({"messages": [("user", sys.argv[2])]})["messages"][-1].content)
