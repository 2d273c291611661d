"""What a project and its callers may choose of a model on a server."""

from tackroom.control.policy.organisation import Organisation
from tackroom.testing import say


def test_a_caller_cannot_say_what_a_model_costs(server):
    project = server.project(say("Done."))
    refusal = server.admin.post("/sessions", 400, project=project.name, task="Go", model="openai:a=gpt-5-nano")
    assert "a caller's word for what openai:a=gpt-5-nano costs" in refusal


def test_a_clouds_credentials_must_be_the_projects_own(server):
    project = server.project(agent={"model": "bedrock:us.anthropic.claude-sonnet-5-5"})
    server.admin.put(f"/projects/{project.name}/secrets/AWS_REGION", value="us-east-1")
    server.admin.put(f"/projects/{project.name}/secrets/CLOUD_ML_REGION", value="eu")
    refusal = server.admin.post("/sessions", 409, project=project.name, task="Go")
    assert "needs credentials" in refusal and "a secret which an admin stores" in refusal


def test_an_organisations_list_of_models_goes_by_what_the_server_is_asked_for():
    patterns = ["anthropic:*haiku*", "azure:prod", "azure:*=gpt-5"]
    organisation = Organisation(keys=Organisation().keys.model_copy(update={"models": patterns}))
    names = ["anthropic:claude-opus-5=claude-haiku-4-5", "azure:prod=gpt-6-sol", "azure:test=gpt-5", "azure:test"]
    assert [organisation.allows_model(name) for name in names] == [False, True, True, False]
