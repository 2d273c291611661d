"""Judging a change by its check commands, and gathering the proof.

The checks run on up to four sets of files, each in a fresh clone:

    the change                            always
    the base                              once for each commit, and then from a cache
    the change with the original tests    if it passed, and touches tests
    the base with the change's tests      if that passed too, and it writes tests
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace

from tackroom.contract import reports
from tackroom.contract.files import CheckCommandRunner, CheckRun, CheckRuns, setup_result, unless_rewritten
from tackroom.contract.originals.edits import EditsToTests, edits_to_tests
from tackroom.contract.originals.weakening import stopped_at_old_style, weakening
from tackroom.core.checks import CheckResult
from tackroom.core.config.agent import ContractConfig
from tackroom.core.frozen import frozen
from tackroom.core.proof import CheckComparison, Names, NewTests, OriginalTests, Proof
from tackroom.core.util.text import storable
from tackroom.core.workspace import Clones, CommitPlan, InstallNeedsApproval, InstallRequest, SetupFailed, Snapshot

_PYTEST_SETTINGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_CROSS_DEVICE = re.compile(r"cross-device|EXDEV|CrossesDevices", re.IGNORECASE)
_OWN_REPORT = re.compile(rb"--junit-?xml")


@frozen
class Judgement:
    """The checks' results, and their proof."""

    results: tuple[CheckResult, ...]
    # None where the checks could not run.
    proof: Proof | None = None


@dataclass(kw_only=True)
class FileJudge:
    """Judges one change by a contract's check commands."""

    clones: Clones
    contract: ContractConfig
    plan: CommitPlan
    # The paths that the change touches.
    changed: Sequence[str]
    # What `$TACKROOM_EVIDENCE` holds. The base's result is shared by sessions, so there it has nothing of this one's.
    evidence: bytes
    evidence_at_base: bytes
    # Whatever else a check's result depends on, such as the rules on the network.
    surroundings: str
    is_approved: Callable[[InstallRequest], bool]
    # The paths whose edits are a person's. If they are tests, that person has decided that they may change.
    by_hand: Collection[str] = ()
    _approved_hosts: set[str] = field(default_factory=set)

    async def judge(self, change: Snapshot) -> Judgement:
        """Run the checks and gather the proof.

        It may raise `InstallNeedsApproval`. Once that is answered, judge again.
        """
        try:
            delivered = await self._run(change, self.plan, self.evidence, self._may_install_change)
        except SetupFailed as failure:
            return Judgement((setup_result(failure),))
        if any(result.outcome == "could_not_start" for result in delivered.results):
            return Judgement(delivered.results)
        if change.tree == self.plan.origin.tree:
            delivered = self._fail_if_rewritten(delivered, None)
            base = delivered
        else:
            base = await self._at_base()
            delivered = self._fail_if_rewritten(delivered, base)

        edits = await edits_to_tests(self.clones, self.contract, self.plan.origin, change, self.by_hand)
        touched = edits.original.files | edits.lost
        results = delivered.results
        pairs = zip(base.results, results, strict=True)
        proof = Proof(
            checks=tuple(CheckComparison(after.name, before.outcome, after.outcome) for before, after in pairs),
            original_tests="not_run" if touched else "untouched",
            test_edits=tuple(sorted(map(storable, touched | edits.exempt))),
            new_tests="unknown" if edits.writes_tests else "none",
            rebuilt=delivered.rebuilt,
        )
        original = delivered
        without_source = None
        if delivered.passed:
            original = await self._with_original_tests(change, edits) or delivered
            original_tests = _original_tests(edits, original)
            if stopped_at_old_style(edits, original):
                edits = edits.keeping_new_style()
                original = await self._with_original_tests(change, edits) or delivered
            if found := weakening(edits, base, original):
                results += (found.result,)
                proof = replace(proof, original_tests="failed", weakened=Names.of(found.names))
            else:
                without_source = await self._without_source(change, edits, base, delivered)
                new_tests = _new_tests(edits, base=base, delivered=delivered, original=original, without=without_source)
                proof = replace(proof, original_tests=original_tests, new_tests=new_tests)
        report = delivered.report
        if report is not None:
            is_known = not edits.writes_tests or (original is not delivered and not edits.exempt)
            # Tests that pass on the base's source too, or fail in their original form, were edited and not fixed.
            edited = reports.passing(without_source.report or {}) if without_source else set()
            if original is not delivered:
                edited |= reports.failing(original.report)
            suite = reports.compare(base.report or {}, report, original.report if is_known else None, edited)
            proof = replace(proof, tests=suite)
        return Judgement(results, proof)

    def _may_install_change(self, request: InstallRequest) -> bool:
        is_approved = self.is_approved(request)
        if is_approved:
            self._approved_hosts.update(request.hosts)
        return is_approved

    def _may_install_part(self, request: InstallRequest) -> bool:
        """Decide on an install for the other sets of files, which hold only what the change or the base does."""
        return self._approved_hosts.issuperset(request.hosts) or self.is_approved(request)

    async def _run(
        self,
        files: Snapshot,
        plan: CommitPlan,
        evidence: bytes,
        may_install: Callable[[InstallRequest], bool],
        commands: Sequence[str] = (),
    ) -> CheckRuns:
        """Run the checks, or `commands` in their place, in a fresh clone of `files`."""
        settings = await self.clones.read(files, _PYTEST_SETTINGS)
        asks_pytest = not any(map(_OWN_REPORT.search, settings.values()))
        for as_copy in (False, True):
            async with self.clones.open(files, plan, may_install, as_copy=as_copy) as clone:
                runner = CheckCommandRunner(clone, self.changed, self.contract.check_timeout, asks_pytest=asks_pytest)
                runs = await runner.run_all(commands or self.contract.checks, evidence)
            # An overlay cannot rename a tracked directory. That is no fault of the change's, so it is judged on a copy.
            failures = (result.output for result in runs.results if result.outcome != "passed")
            if not (clone.is_overlay and any(map(_CROSS_DEVICE.search, failures))):
                break
        return runs

    async def _at_base(self) -> CheckRuns:
        """Return the checks' runs on the base commit, from the cache if they are there."""
        origin = self.plan.origin
        checks = self.contract.checks

        async def compute() -> tuple[str, bool]:
            try:
                runs = await self._run(origin, CommitPlan(origin), self.evidence_at_base, self._may_install_part)
            except (SetupFailed, InstallNeedsApproval):
                runs = CheckRuns(tuple(CheckRun(CheckResult(name, "command", "could_not_start")) for name in checks))
            bare = [replace(each, result=replace(each.result, output="")) for each in runs.checks]
            # A check that was stopped might end another time.
            return json.dumps(list(map(asdict, bare))), all(result.exit_code is not None for result in runs.results)

        cache_key = json.dumps([checks, self.contract.check_timeout, self.surroundings])
        stored = json.loads(await self.clones.cached(origin, cache_key, compute))
        return CheckRuns(tuple(CheckRun(**each | {"result": CheckResult(**each["result"])}) for each in stored))

    def _fail_if_rewritten(self, runs: CheckRuns, base: CheckRuns | None) -> CheckRuns:
        earlier = [run.rewritten for run in base.checks] if base else [{}] * len(runs.checks)
        pairs = zip(runs.checks, earlier, strict=True)
        return replace(runs, checks=tuple(unless_rewritten(run, at_base, self.changed) for run, at_base in pairs))

    async def _with_original_tests(self, change: Snapshot, edits: EditsToTests) -> CheckRuns | None:
        """Run the checks on the change with the base's tests put back, or return None if there are none."""
        if not edits.original.files:
            return None
        files = await self.clones.combined(change, self.plan.origin, edits.original.paths, edits.original.contents)
        commands = [edits.without_linters.get(check, check) for check in self.contract.checks]
        try:
            runs = await self._run(
                files, plan=self.plan, evidence=self.evidence, may_install=self._may_install_part, commands=commands
            )
        except SetupFailed as failure:
            return CheckRuns((CheckRun(setup_result(failure)),))
        # The source could weaken the tests again as they run.
        restored = edits.original.paths
        checks = (
            replace(run, rewritten={path: digest for path, digest in run.rewritten.items() if path in restored})
            for run in runs.checks
        )
        return CheckRuns(tuple(unless_rewritten(run, {}, restored) for run in checks))

    async def _without_source(
        self, change: Snapshot, edits: EditsToTests, base: CheckRuns, delivered: CheckRuns
    ) -> CheckRuns | None:
        """Run the change's tests on the base's source, or return None where that could show nothing."""
        if not edits.writes_tests:
            return None
        if not edits.changes_source:
            return delivered
        # With no report, a check that failed anyway cannot tell.
        if delivered.report is None and not any(result.outcome == "passed" for result in base.results):
            return None
        files = await self.clones.combined(self.plan.origin, change, edits.new.paths, edits.new.contents)
        try:
            return await self._run(files, self.plan, self.evidence, self._may_install_part)
        except (SetupFailed, InstallNeedsApproval):
            return None


def _original_tests(edits: EditsToTests, original: CheckRuns) -> OriginalTests:
    """Return the verdict on the original tests, for a change that has not weakened them."""
    if not edits.original.files or (edits.only_new_files and not edits.base_has_tests):
        return "untouched"
    return "passed" if original.passed else "inconclusive"


def _new_tests(
    edits: EditsToTests, base: CheckRuns, delivered: CheckRuns, original: CheckRuns, without: CheckRuns | None
) -> NewTests:
    if without is None:
        return "unknown" if edits.writes_tests else "none"
    if without.passed:
        return "pass_without_change"
    pairs = zip(base.results, without.results, strict=True)
    if any(then.outcome == "passed" and now.outcome != "passed" for then, now in pairs):
        return "fail_without_change"
    if delivered.report is None or without.report is None:
        return "unknown"
    # A test that failed at the base anyway shows nothing about the new ones.
    before = base.report or {}
    old = before
    if original is not delivered and not edits.exempt:
        old = original.report or {}
    new = [name for name in delivered.report if name not in old]
    if any(reports.outcome_in(without.report, name) == "failed" for name in (*new, *reports.passing(before))):
        return "fail_without_change"
    return "pass_without_change" if new and all(name in without.report for name in new) else "unknown"
