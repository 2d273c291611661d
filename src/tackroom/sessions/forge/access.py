"""`ForgeAccess`: a forge's client, with the rules for whose words count and for what tackroom posts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from tackroom.core.config.forge import ForgeConfig
from tackroom.core.util.text import well_formed
from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.forges.interface import Forge
from tackroom.forges.markdown import shortened, without_hidden_text
from tackroom.forges.types import Account, Comment, Issue, PullRequest
from tackroom.harness.forge_wording import Words

# Of one description or comment. GitHub takes no more.
TEXT_CHARACTERS = 65_536
# It stands alone on the last line. A person who quotes the comment copies it too, but after a `>`.
_MARKER = re.compile(r"(?:^|\n)<!-- tackroom [^\n]{1,200} -->\s*\Z")


@dataclass
class ForgeAccess:
    """One visit to a forge. It remembers who has write access, so it must not outlast a command or a server's look."""

    config: ForgeConfig
    forge: Forge
    # The token, which is taken out of whatever comes in, since a CI log may show it.
    secret: str = field(default="", repr=False)
    # What the forge has refused, without that stopping the rest.
    problems: list[str] = field(default_factory=list)
    _may_write: dict[tuple[str, str], bool] = field(default_factory=dict)

    def name_of(self, account: Account) -> str:
        """The name of a forge's user in a journal and in the audit log."""
        return f"{self.config.kind}:{account.login}"

    async def is_maintainer(self, repository: str, account: Account) -> bool:
        """Whether the account is a person's who has write access. A bot could answer the agent without end."""
        if account.is_bot or not account.id:
            return False
        if (repository, account.id) not in self._may_write:
            self._may_write[repository, account.id] = await self._can_write(repository, account)
        return self._may_write[repository, account.id]

    async def _can_write(self, repository: str, account: Account) -> bool:
        """Where the forge will not say, they have none. One such comment must not hold up everybody else's."""
        try:
            return await self.forge.can_write(repository, account)
        except ForgeUnavailable:
            raise
        except ForgeError as error:
            self.problems.append(f"The words of {account.login} count as a stranger's. {error}")
            return False

    async def may_steer(self, repository: str, comment: Comment) -> bool:
        """Whether a comment is a maintainer's own. tackroom may post under a maintainer's account."""
        return not is_from_tackroom(comment) and await self.is_maintainer(repository, comment.author)

    async def words_of(self, repository: str, comment: Comment) -> Words:
        is_maintainer = await self.may_steer(repository, comment)
        login = "tackroom" if is_from_tackroom(comment) else comment.author.login
        return Words(login, self.readable(comment.text), is_maintainer=is_maintainer)

    def readable(self, markdown: str) -> str:
        """What a person saw of a text on its page. Nobody has read, or vouched for, what was hidden there."""
        text = self.without_secret(without_hidden_text(markdown).replace("\r\n", "\n").strip())
        return text if len(text) <= TEXT_CHARACTERS else f"{text[:TEXT_CHARACTERS]}\n[The rest is left out.]"

    def without_secret(self, text: str) -> str:
        return well_formed(text.replace(self.secret, "[token]") if self.secret else text)

    def marked(self, text: str, key: str) -> str:
        """A comment's text, cut to fit, with the marker by which it is known again."""
        marker = _marker(key)
        return f"{shortened(text, self.forge.text_limit - len(marker) - 2)}\n\n{marker}"

    async def has_posted(self, repository: str, comments: Iterable[Comment], key: str) -> bool:
        """Whether one of these is the comment with this key. Anybody can write a marker, so the author must fit."""
        authors = {each.author.id for each in comments if each.text.rstrip().endswith(_marker(key))}
        return bool(authors) and (await self.forge.account(repository)).id in authors

    async def comment_once(self, subject: Issue | PullRequest, text: str, key: str) -> None:
        """Post a comment, unless an earlier try has."""
        if not await self.has_posted(subject.repository, await self.forge.comments(subject), key):
            await self.forge.add_comment(subject, self.marked(text, key))


def is_from_tackroom(comment: Comment) -> bool:
    return _MARKER.search(comment.text[-300:].replace("\r\n", "\n")) is not None


def _marker(key: str) -> str:
    return f"<!-- tackroom {key} -->"
