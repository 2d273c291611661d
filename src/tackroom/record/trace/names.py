"""The names of spans and their attributes.

Those under `gen_ai.` follow semantic conventions 1.41, where they are not yet stable.
"""

INVOKE_AGENT = "invoke_agent"
INVOKE_WORKFLOW = "invoke_workflow"
CHAT = "chat"
EXECUTE_TOOL = "execute_tool"

OPERATION = "gen_ai.operation.name"
CONVERSATION = "gen_ai.conversation.id"
AGENT = "gen_ai.agent.name"
PROVIDER = "gen_ai.provider.name"
MODEL = "gen_ai.request.model"
MAX_TOKENS = "gen_ai.request.max_tokens"
TEMPERATURE = "gen_ai.request.temperature"
TOP_P = "gen_ai.request.top_p"
FINISH_REASONS = "gen_ai.response.finish_reasons"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_creation.input_tokens"
TOOL = "gen_ai.tool.name"
CALL = "gen_ai.tool.call.id"
ERROR = "error.type"

# Content, which is sent only on request.
INSTRUCTIONS = "gen_ai.system_instructions"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
ARGUMENTS = "gen_ai.tool.call.arguments"
RESULT = "gen_ai.tool.call.result"

STATUS = "tackroom.status"
REASON = "tackroom.reason"
VERDICT = "tackroom.verdict"
SANDBOX = "tackroom.sandbox"
PURPOSE = "tackroom.purpose"
EFFORT = "tackroom.effort"
COST = "tackroom.cost_usd"
OUTCOME = "tackroom.outcome"
RULE = "tackroom.rule"
APPROVER = "tackroom.approver"

# Where the conventions know a provider by another name than ours.
PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini", "azure": "azure.ai.openai"}
STOPS = {"end": "stop", "length": "length", "refusal": "content_filter"}
