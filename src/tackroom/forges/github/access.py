"""Who may push to a GitHub repository.

GitHub tells an account's permission only to those who may push themselves, which a contributor with a fork may not.
Any reader is told who owns the repository, and whether the author of a review may push to it now.
"""

from pydantic import AliasPath, BaseModel, Field

from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.forges.github.api import GitHubApi, root_of
from tackroom.forges.github.objects import Permission, RepositoryObject, account_of
from tackroom.forges.types import Account
from tackroom.forges.wire import segment

_REVIEWS_BY = """
query ($search: String!, $login: String!) {
  search(query: $search, type: ISSUE, first: 5) {
    nodes {
      ... on PullRequest {
        reviews(author: $login, first: 1) { nodes { authorCanPushToRepository author { ... on User { databaseId } } } }
      }
    }
  }
}
"""


class _Review(BaseModel):
    can_push: bool = Field(validation_alias="authorCanPushToRepository")
    author_id: int | None = Field(default=None, validation_alias=AliasPath("author", "databaseId"))


class _Reviewed(BaseModel):
    reviews: list[_Review] = Field(default=[], validation_alias=AliasPath("reviews", "nodes"))


class _Found(BaseModel):
    requests: list[_Reviewed] = Field(validation_alias=AliasPath("data", "search", "nodes"))


async def can_push(api: GitHubApi, repository: str, account: Account) -> bool:
    if not account.id:
        return False
    http = api.http(repository)
    try:
        found = await http.get(Permission, f"{root_of(repository)}/collaborators/{segment(account.login)}/permission")
    except ForgeError as error:
        if isinstance(error, ForgeUnavailable) or error.status not in (403, 404):
            raise
        # This raises for a hidden repository, which gives 404 as a missing account does.
        seen = await http.get(RepositoryObject, root_of(repository))
        return error.status == 403 and await _as_a_reader_sees(api, repository, seen, account)
    # A login that was given up may be somebody else's by now. The role `maintain` comes as `write`.
    return account_of(found.user).id == account.id and found.permission in ("admin", "write")


async def _as_a_reader_sees(api: GitHubApi, repository: str, seen: RepositoryObject, account: Account) -> bool:
    if account_of(seen.owner).id == account.id:
        return True
    variables = {"search": f"repo:{seen.full_name} is:pr reviewed-by:{account.login}", "login": account.login}
    for request in (await api.graphql(_Found, repository, _REVIEWS_BY, variables)).requests:
        for review in request.reviews:
            if str(review.author_id) == account.id:
                return review.can_push
    raise ForgeError(
        f"GitHub will not tell {api.source} whether {account.login} may push to {repository}, until they have "
        "reviewed a pull request there.",
        status=403,
    )
