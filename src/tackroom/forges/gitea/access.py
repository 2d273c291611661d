"""Who may push to a Gitea repository, found with a token that may be no more than a writer's.

No one request tells. That for a collaborator's permission is only for admins, and says `none` of a member of a team
that may push. Any reader may list the assignees, who are all that may push, and also the members of each team that
may read pull requests or write anything, such as issues. So an assignee may push unless such a team is the reason.
"""

from tackroom.forges.errors import ForgeError
from tackroom.forges.gitea import shapes
from tackroom.forges.gitea.api import get_paged, get_whole, is_refusal, repository_path
from tackroom.forges.http import ForgeHttp
from tackroom.forges.types import Account
from tackroom.forges.wire import segment

_WRITING = ("write", "admin", "owner")
# What a repository that belongs to a person answers when it is asked for its teams.
_NO_ORGANISATION = 405


async def can_push(http: ForgeHttp, repository: str, account: Account) -> bool:
    path = repository_path(repository)
    # By id, since a name can pass to somebody else.
    assignees = {str(user.id): user for user in await get_whole(http, shapes.User, f"{path}/assignees")}
    user = assignees.get(account.id)
    if user is None:
        return False
    try:
        teams = await get_whole(http, shapes.Team, f"{path}/teams")
    except ForgeError as error:
        if error.status == _NO_ORGANISATION:
            return True
        raise
    pushing = [team for team in teams if _may_push(team)]
    misleading = [team for team in teams if not _may_push(team) and _is_assignable(team)]
    # The owners are a team of every repository, so a list without them is not whole.
    is_whole = any(team.permission == "owner" for team in teams)
    if is_whole and all([await _is_member(http, team, user) is False for team in misleading]):
        return True
    return await _has_reason_to_push(http, repository, user, pushing)


async def _has_reason_to_push(http: ForgeHttp, repository: str, user: shapes.User, teams: list[shapes.Team]) -> bool:
    """Whether they are in a team that may push, own the organisation, or are a collaborator who may push."""
    needs = []
    for team in teams:
        if team.permission == "owner":
            is_member = await _owns(http, repository.partition("/")[0], user)
        else:
            is_member = await _is_member(http, team, user)
        if is_member:
            return True
        if is_member is None:
            needs.append(f"a member of the team {team.name}")
    is_writer = await _is_writing_collaborator(http, repository, user)
    if is_writer:
        return True
    if is_writer is None:
        needs.append("an admin of the repository")
    if not needs:
        return False
    raise ForgeError(
        f"Gitea will not say whether {user.login} may push to {repository}. Make the token's account "
        f"{' and '.join(needs)}, and give the token the scope read:organization.",
        status=403,
    )


def _may_push(team: shapes.Team) -> bool:
    return team.permission in ("admin", "owner") or (team.units_map or {}).get("repo.code") in _WRITING


def _is_assignable(team: shapes.Team) -> bool:
    units = team.units_map or {}
    return units.get("repo.pulls") == "read" or any(level in _WRITING for level in (team.permission, *units.values()))


async def _is_member(http: ForgeHttp, team: shapes.Team, user: shapes.User) -> bool | None:
    """None: only its own members and the owners may see who is in a team."""
    try:
        members = await get_paged(http, shapes.User, f"/teams/{team.id}/members")
    except ForgeError as error:
        if is_refusal(error):
            return None
        raise
    return any(member.id == user.id for member in members)


async def _owns(http: ForgeHttp, organisation: str, user: shapes.User) -> bool | None:
    path = f"/users/{segment(user.login)}/orgs/{segment(organisation)}/permissions"
    try:
        return (await http.get(shapes.OrganisationRole, path)).is_owner
    except ForgeError as error:
        if is_refusal(error):
            return None
        raise


async def _is_writing_collaborator(http: ForgeHttp, repository: str, user: shapes.User) -> bool | None:
    path = f"{repository_path(repository)}/collaborators/{segment(user.login)}"
    try:
        await http.request("GET", path)
        return (await http.get(shapes.Permission, f"{path}/permission")).permission in _WRITING
    except ForgeError as error:
        if error.status == 404:
            return False
        if is_refusal(error):
            return None
        raise
