# Facts about the part of GitLab's REST API that the client uses. GitLab is by GitLab Inc., and its documentation is
# under CC BY-SA 4.0. What is not listed here is a mismatch, so a new parameter has to be looked up first.
#
# `operations`: the paths, the parameters and their types were taken from GitLab's OpenAPI description,
# doc/api/openapi/openapi_v3.yaml, at commit 3cdb310d12ed2cdc9a4ad2bae6ace9652691f3c8 of gitlabhq/gitlabhq. Those marked
# `unconfirmed` were not looked up there. They take no parameter but those of their path and of paging.
#
# `entities`: that description cannot check an answer. It gives a list as one object, marks no null, and calls many ids
# strings. So these are our own notes on the fields that GitLab's entities, in lib/api/entities, expose.
#
# A name that ends in `!` is required, a type that ends in `?` may be null, and `a|b` is a choice of words.
operations:
  GET /user: {unconfirmed: true, answer: User}
  GET /users/{user_id}: {unconfirmed: true, answer: Profile}
  GET /projects/{id}: {unconfirmed: true, answer: Project}
  GET /projects/{id}/members/all/{user_id}: {answer: Member}
  GET /projects/{id}/issues:
    query:
      <<: &paging {page: integer, per_page: integer}
      state: opened|closed|all
      updated_after: date-time
      order_by: created_at|due_date|label_priority|milestone_due|popularity|priority|relative_position|title|updated_at|weight
      sort: asc|desc
    answer: [Issue]
  GET /projects/{id}/issues/{issue_iid}: {answer: Issue}
  GET /projects/{id}/issues/{eventable_id}/resource_label_events: {query: *paging, answer: [LabelEvent]}
  GET /projects/{id}/issues/{noteable_id}/discussions: {unconfirmed: true, query: *paging, answer: [Discussion]}
  POST /projects/{id}/issues/{noteable_id}/notes: {body: {body!: string}, status: 201, answer: Note}
  GET /projects/{id}/merge_requests:
    query:
      <<: *paging
      state: opened|closed|locked|merged|all
      updated_after: date-time
      order_by: created_at|label_priority|milestone_due|popularity|priority|title|updated_at|merged_at
      sort: asc|desc
      view: simple|
      source_branch: string
    answer: [MergeRequest]
  POST /projects/{id}/merge_requests:
    body: {title!: string, source_branch!: string, target_branch!: string, target_project_id: integer, description: string}
    status: 201
    answer: MergeRequest
  GET /projects/{id}/merge_requests/{merge_request_iid}: {answer: MergeRequest}
  PUT /projects/{id}/merge_requests/{merge_request_iid}:
    body: {title: string, description: string, target_branch: string, state_event: close|reopen}
    answer: MergeRequest
  GET /projects/{id}/merge_requests/{merge_request_iid}/approvals: {answer: Approvals}
  # The description leaves `page` out of these two. The client sends it only where a Link header of GitLab's has it.
  GET /projects/{id}/merge_requests/{merge_request_iid}/reviewers: {query: {page: integer}, answer: [Reviewer]}
  GET /projects/{id}/merge_requests/{merge_request_iid}/pipelines: {query: {page: integer}, answer: [Pipeline]}
  GET /projects/{id}/merge_requests/{noteable_id}/discussions: {query: *paging, answer: [Discussion]}
  POST /projects/{id}/merge_requests/{noteable_id}/notes: {body: {body!: string}, status: 201, answer: Note}
  POST /projects/{id}/merge_requests/{noteable_id}/discussions/{discussion_id}/notes:
    {body: {body!: string}, status: 201, answer: Note}
  GET /projects/{id}/repository/commits/{sha}: {answer: Commit}
  GET /projects/{id}/repository/commits/{sha}/statuses: {query: {<<: *paging, pipeline_id: integer}, answer: [Status]}
  POST /projects/{id}/statuses/{sha}:
    body:
      state!: pending|running|success|failed|canceled|skipped
      ref: string
      name: string
      description: string
      target_url: string
      pipeline_id: integer
    answer: Status
  GET /projects/{id}/pipelines/{pipeline_id}/jobs: {query: {<<: *paging, scope: string}, answer: [Job]}
  GET /projects/{id}/pipelines/{pipeline_id}/bridges: {query: {<<: *paging, scope: string}, answer: [Bridge]}
  GET /projects/{id}/jobs/{job_id}/trace: {answer: string}

path_parameters:
  {id: string, sha: string, discussion_id: string, user_id: integer, issue_iid: integer, eventable_id: integer,
   noteable_id: integer, merge_request_iid: integer, pipeline_id: integer, job_id: integer}

entities:
  User: &user {id!: integer, username!: string, state!: string}
  Member: {<<: *user, access_level!: integer, expires_at!: "string?", membership_state: active|awaiting}
  Profile: {<<: *user, bot!: boolean}
  Project:
    {id!: integer, path_with_namespace!: string, default_branch: "string?", forked_from_project: Project,
     only_allow_merge_if_pipeline_succeeds: "boolean?"}
  Issue:
    <<: &issuable
      {iid!: integer, title!: string, description!: "string?", state!: string, updated_at!: date-time, author!: User,
       web_url!: string}
    labels!: [string]
    confidential!: boolean
  LabelEvent: {id!: integer, user!: "User?", created_at!: date-time, label!: "Label?", action!: add|remove}
  Label: {name!: string}
  MergeRequest:
    {<<: *issuable, draft!: boolean, target_branch!: string, source_branch!: string, source_project_id!: "integer?",
     sha!: "string?", merge_user!: "User?", closed_by!: "User?", merge_commit_sha!: "string?",
     squash_commit_sha!: "string?"}
  Approvals: {approved_by!: [Approval]}
  Approval: {user!: User}
  Reviewer: {user!: User, state!: string}
  Discussion: {id!: string, individual_note!: boolean, notes!: [Note]}
  Note:
    {id!: integer, body!: string, author!: User, created_at!: date-time, system!: boolean, resolvable!: boolean,
     resolved: boolean, confidential: "boolean?", internal: boolean, position: Position}
  Position:
    {<<: &lines {old_line: "integer?", new_line: "integer?"}, head_sha!: string, old_path: string, new_path: string,
     line_range: "LineRange?"}
  LineRange: {start: Lines, end: Lines}
  Lines: *lines
  Commit: {id!: string, parent_ids!: [string]}
  Pipeline:
    {id!: integer, project_id!: integer, sha!: string, ref!: string, status!: string, source!: string, web_url!: string}
  Job: &job
    {id!: integer, name!: string, status!: string, stage!: string, allow_failure!: boolean, failure_reason: string,
     web_url!: string}
  Bridge: {<<: *job, downstream_pipeline!: "Pipeline?"}
  Status:
    {id!: integer, name!: string, status!: string, description!: "string?", target_url!: "string?",
     allow_failure!: boolean}
