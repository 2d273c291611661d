version: 1
agents:
  langgraph:
    harness:
      guest:
        command: "{programs}/venv/bin/python with_langgraph.py {model} {task}"
        pip: [langgraph==1.3.6, langchain-openai==1.8.11]
        speaks: chat
    runtime:
      env: {LANGSMITH_TRACING: "false"}

  openai-agents:
    harness:
      guest:
        command: "{programs}/venv/bin/python with_openai_agents.py {model} {task}"
        pip: [openai-agents==0.28.0]
        speaks: responses
    runtime:
      env: {OPENAI_AGENTS_DISABLE_TRACING: "1"}

  strands:
    harness:
      guest:
        command: "{programs}/venv/bin/python with_strands.py {model} {task}"
        pip: ["strands-agents[openai]==1.70.0"]
        speaks: chat
    runtime:
      env: {OTEL_SDK_DISABLED: "true"}

  agent-framework:
    harness:
      guest:
        command: "{programs}/venv/bin/python with_agent_framework.py {model} {task}"
        pip: [agent-framework-core==1.26.0, agent-framework-openai==1.18.2]
        speaks: chat
    runtime:
      env: {ENABLE_INSTRUMENTATION: "false", AGENT_FRAMEWORK_USER_AGENT_DISABLED: "true"}
