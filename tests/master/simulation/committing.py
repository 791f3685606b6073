"""A pretend store, outputs and clients, which carry out the commands of scheduler/commit.py."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.report import rejects_of
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.commit import CommitResult
from cartwheel.model.execution.failures import JobError
from cartwheel.model.journal import Ended, TaskCompleted


@dataclass
class Staging:
    """A staging folder, with the rules of common/commit. A resume makes a new one."""

    exists: bool = True
    is_aborted: bool = False
    has_proof: bool = False
    latest_epoch: int = 0

    def remove(self):
        self.exists = False
        self.has_proof = False


class Committing:
    def __init__(self, sim):
        self._sim = sim
        self.is_store_full = False
        # The commands that the master has yet to carry out, and the commits that clients have
        self.pending = []
        self.with_clients = []
        # The commits that an earlier master was frozen in. Each of these three has its staging.
        self.with_zombies = []
        self._numbers = itertools.count()
        # The rest is by job.
        self.journals = defaultdict(list)
        self.synced = Counter()
        self.marked = set()
        self.staging = {}
        self.clients = defaultdict(dict)
        self.times_committed = Counter()
        self.committed_request = {}
        self.rows_taken = set()
        # A client has committed these, and says so until the master has stored it.
        self.unacknowledged = set()
        self._awaiting_acknowledgement = set()
        self.reports = {}
        self.rejects = {}

    def accept(self, job, submitted):
        self.journals[job].append(submitted)
        self._sync(job)
        self.marked.add(job)
        self.staging[job] = Staging()
        self.reports.pop(job, None)

    def take(self, command):
        """Check a command as it is given. It is carried out later."""
        job = command.job
        if isinstance(command, commands.AcknowledgeCommit):
            self._acknowledge(job, command.is_stored)
            return
        if isinstance(command, commands.CommitOutput | commands.SendCommitRequest):
            stored = self.journals[job][: self.synced[job]]
            winners = {e.output.run.attempt for e in stored if isinstance(e, TaskCompleted)}
            parts = {part.run.attempt for part in command.request.parts()}
            assert parts <= winners, "a successor would not know of these parts"
        if isinstance(command, commands.AbortCommit):
            assert isinstance(self.journals[job][-1], Ended), "it was aborted before it had ended"
        if isinstance(command, commands.SendCommitRequest):
            clients = self.clients[job]
            assert clients[command.client].takes_output
            assert clients[command.client].is_owner == any(c.is_owner for c in clients.values())
            self.with_clients.append((command, self.staging[job]))
        else:
            assert all(other.job != job for other, _ in self.pending), "two commands at once"
            self.pending.append((command, self.staging[job]))

    def do_pending(self, number=0):
        if answer := self._carry_out(*self.pending.pop(number)):
            self._sim.tell(answer)

    def _carry_out(self, command, staging):
        job = command.job
        flow = self._sim.flows[job]
        is_reachable = flow.has_destination and flow.master_reaches_it and staging.exists
        match command:
            case commands.SyncJournal():
                error = None if self._sync(job) else "it is full"
                return events.JournalSynced(job, error, is_reachable)
            case commands.CommitOutput(_, request):
                return events.CommitEnded(job, self._commit(job, request, staging, "master"))
            case commands.RecordEnd(_, ended):
                self.journals[job].append(ended)
                return events.EndRecorded(job, ended, self._sync(job))
            case commands.AbortCommit():
                staging.is_aborted |= is_reachable
                if is_reachable and staging.has_proof:
                    self._sim.seen["an abort finds the output committed"] += 1
                return events.CommitAborted(job, is_reachable and staging.has_proof)
            case commands.Archive():
                return self._archive(command, staging, is_reachable)
            case commands.Reopen():
                return self._reopen(job)
        raise AssertionError(command)

    def _sync(self, job):
        if not self.is_store_full:
            self.synced[job] = len(self.journals[job])
        return not self.is_store_full

    def _commit(self, job, request, staging, who):
        if staging.has_proof:
            self._sim.seen["a commit finds the output committed"] += 1
            return None
        if not staging.exists or staging.is_aborted or request.epoch < staging.latest_epoch:
            return JobError("the job has ended, or a later master has taken over")
        if lost := self._sim.lost_parts(request):
            self._sim.seen[f"the {who} finds parts lost"] += 1
            return lost
        self._sim.check_parts(job, request)
        self._sim.seen[f"the {who} commits"] += 1
        staging.latest_epoch = request.epoch
        staging.has_proof = True
        self.times_committed[job] += 1
        self.committed_request[job] = request
        return None

    def _archive(self, command, staging, is_reachable):
        job = command.job
        is_stored = self._sync(job)
        if is_reachable and (is_stored or not command.staging_is_proof):
            staging.remove()
        if is_stored:
            self.marked.remove(job)
        self.reports[job] = command.ended.report
        self.rejects[job] = rejects_of(self._sim.scheduler.commits[job].job)
        self.clients[job].clear()  # each has its report, and goes
        return events.JobArchived(job, is_stored)

    def _reopen(self, job):
        if job in self.marked or self.reports[job].status == "succeeded":
            self._acknowledge(job, is_stored=job not in self.marked)
            return None
        self._sim.seen["an archived job is reopened"] += 1
        self.marked.add(job)
        return self.recovered(job, is_committed=True)

    def recovered(self, job, is_committed=False, obstacle=None):
        """Return what a master finds out when it reads the job back."""
        journal = self.journals[job]
        state = Job.recovered(journal, self._sim.next_incarnation(job))
        if isinstance(journal[-1], Ended):
            return events.JobRecovered(state, journal[-1], True, is_committed=is_committed)
        has_proof = self._sim.flows[job].master_reaches_it and self.staging[job].has_proof
        if has_proof:
            self._sim.seen["a successor finds the output committed"] += 1
        return events.JobRecovered(state, obstacle=obstacle, is_committed=has_proof)

    def lose_master(self, entries_lost=0, half_done=False, is_frozen=False):
        """Stop the master. Its commands may have taken effect, unanswered, or do so much later."""
        for command, staging in self.pending:
            if is_frozen and isinstance(command, commands.CommitOutput):
                self.with_zombies.append((command, staging))
            elif half_done and not isinstance(command, commands.Reopen):
                self._carry_out(command, staging)
        self.pending.clear()
        self.clients.clear()
        self._awaiting_acknowledgement.clear()
        for job, journal in self.journals.items():
            del journal[max(len(journal) - entries_lost, self.synced[job]) :]
            self.synced[job] = len(journal)

    def wake_zombie(self, number=0):
        command, staging = self.with_zombies.pop(number)
        self._commit(command.job, command.request, staging, "earlier master")

    def join(self, job, is_owner=False, takes_output=True):
        joined = events.ClientJoined(job, next(self._numbers), is_owner, takes_output)
        self.clients[job][joined.client] = joined
        self._sim.tell(joined)
        return joined.client

    def leave(self, job, client):
        """End the client's stream. It may still commit, if it has a request."""
        del self.clients[job][client]
        self._sim.tell(events.ClientLeft(job, client))

    def client_commits(self, number=0, declines=False, says_so=True):
        command, staging = self.with_clients.pop(number)
        job = command.job
        if declines:
            self._sim.tell(CommitResult(job, None, is_declined=True))
        elif not self._sim.flows[job].has_destination:
            self._take_rows(command)
        elif failure := self._commit(job, command.request, staging, "client"):
            self._sim.tell(CommitResult(job, failure))
        else:
            self.unacknowledged.add(job)
            if says_so or command.client in self.clients[job]:
                self.report_success(job)

    def _take_rows(self, command):
        job = command.job
        if command.client in self.clients[job]:
            if not (lost := self._sim.lost_parts(command.request)):
                self._sim.check_parts(job, command.request)
                self.rows_taken.add(job)
            self._sim.tell(CommitResult(job, lost))

    def report_success(self, job):
        if job not in self._awaiting_acknowledgement:
            self._awaiting_acknowledgement.add(job)
            self._sim.note_step("a client's success", job)
            self._sim.tell(CommitResult(job, None))

    def _acknowledge(self, job, is_stored):
        if job in self._awaiting_acknowledgement:
            self._awaiting_acknowledgement.remove(job)
            if is_stored:
                self.unacknowledged.remove(job)
                self.staging[job].remove()

    def is_at_rest(self, job):
        """Return whether the job is archived, and no client has anything left to do or say."""
        has_request = any(command.job == job for command, _ in self.with_clients)
        return not (job in self.marked or job in self.unacknowledged or has_request)

    def check_invariants(self):
        for job, report in self.reports.items():
            is_committed = self.times_committed[job] or job in self.rows_taken
            if report.status == "succeeded":
                assert is_committed, "it has succeeded without an output"
            elif self.times_committed[job]:
                assert job in self.unacknowledged, f"its output is there, but it is {report.status}"
        assert max(self.times_committed.values(), default=0) <= 1, "it was committed twice"
