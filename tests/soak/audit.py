"""Judges a soak from the journal alone. It imports nothing of Perdure's.

A write *stands* from when it is made until it is undone. It is known by what it says, not by its idempotency
key, so a fork or another run that makes it again is caught.

    duplicate   A write is made while it stands, or undone while it does not.
    lost        A write is due and does not stand at the end, or a finished rollback has not undone it.

Due are each job's writes but a denied `pay`, each tick, and a notice of each request that the operator saw.
Nothing is due from a job that has been erased. Of a job that was rolled back and not resumed, the writes
that can be undone must have been made, and must no longer stand.
"""

from collections import Counter, defaultdict

from soak.jobs import COMPENSATED, LIMIT, job, job_of_write


class Audit:
    def __init__(self):
        self.duplicates, self.losses, self.problems = [], [], []
        self.counts = Counter()
        self.ready = set()
        """The processes that have opened the database."""
        self.doing = defaultdict(list)
        """For each process, the `(activity, subject)` that it has begun and not ended."""
        self._dying = set()
        self._made, self._standing, self._approved = set(), set(), set()
        self._also_due = {}
        """Ticks and notices, each with the job whose erasure would excuse it."""
        self._erasing, self._erased, self._rolling_back, self._rolled_back = set(), set(), set(), set()

    @property
    def faults(self):
        return [
            *(f"Duplicate: {what}" for what in self.duplicates),
            *(f"Lost: {what}" for what in self.losses),
            *self.problems,
        ]

    def read(self, entries):
        for entry in entries:
            getattr(self, f"_on_{entry.kind.replace(' ', '_')}")(entry)

    def is_behind(self, number):
        return number not in self._erasing and any(w.what not in self._made for w in job(number).due)

    def conclude(self, jobs):
        """Look for what is lost, once that many jobs have had their time."""
        due = {what for what, number in self._also_due.items() if number not in self._erasing}
        for each in (job(number) for number in range(jobs) if number not in self._erasing):
            self.counts[f"jobs on {each.agent}"] += not self.is_behind(each.number)
            undone = self._undoable(each.number) if each.number in self._rolled_back else set()
            self.losses += sorted(undone - self._made)
            due |= {write.what for write in each.due} - undone
        self.losses += sorted(due - self._standing)

    # The destination

    def _on_wrote(self, entry):
        what = entry.subject
        if what in self._standing:
            self.duplicates.append(what)
        if owner := job_of_write(what):
            self._check_allowed(owner, what)
        self._made.add(what)
        self._standing.add(what)
        self.counts.update(["writes", *([] if owner else [f"{what.split()[0]} writes"])])

    def _check_allowed(self, owner, what):
        if owner.number in self._erased or owner.number in self._rolled_back:
            self.problems.append(f"{what} was written after its job had been erased or rolled back.")
        if ("pay", what) in (write for turn in owner.turns for write in turn) and what not in self._approved:
            self.problems.append(f"{what} was written with no approval.")
        self._approved.discard(what)
        rival = job(owner.number ^ 1)
        if owner.agent == "queued" and rival.number not in self._erasing:
            made = {write.what in self._made for write in rival.due if write.tool != "refund"}
            if made == {True, False}:
                self.problems.append(
                    f"{what} was written while job {rival.number} had the place in the queue."
                )

    def _on_undid(self, entry):
        what = entry.subject
        if what not in self._standing:
            self.duplicates.append(f"the undoing of {what}")
        if job_of_write(what).number not in self._rolling_back:
            self.problems.append(f"{what} was undone outside a rollback.")
        self._standing.discard(what)
        self.counts["compensations"] += 1

    # Workers

    def _on_began(self, entry):
        self._on_looked(entry)
        self.doing[entry.pid].append((entry.detail, entry.subject))
        if entry.detail == "send_limited":
            in_flight = sum(activity == "send_limited" for _, activity, _ in self._live_activities())
            self.counts["calls that filled the limit"] += in_flight == LIMIT
            if in_flight > LIMIT:
                self.problems.append(f"{in_flight} calls were in flight under a limit of {LIMIT}.")

    def _on_ended(self, entry):
        self.doing[entry.pid].remove((entry.detail, entry.subject))

    def _on_looked(self, entry):
        """A write must be neither looked for nor begun again while a live worker is making it."""
        for pid, _, what in self._live_activities():
            if what and what == entry.subject:
                self.problems.append(f"The worker {pid} is taken for dead while it makes the write {what}.")

    def _live_activities(self):
        return [(pid, *each) for pid, doing in self.doing.items() if pid not in self._dying for each in doing]

    def _on_ready(self, entry):
        self.ready.add(entry.pid)

    def _on_killing(self, entry):
        self._dying.add(entry.subject)

    def _on_killed(self, entry):
        pid = entry.subject
        activities = {activity for activity, _ in self.doing.pop(pid, ())}
        self.counts["kills"] += 1
        self.counts["kills in a call"] += bool(activities - {"rekey"})
        self.counts["kills in a write"] += bool(activities - {"rekey", "model"})
        self.counts["kills in a rekey"] += "rekey" in activities
        self._dying.discard(pid)  # The system will use its id again.
        self.ready.discard(pid)

    # The operator

    def _on_saw(self, entry):
        self._also_due[entry.detail] = job_of_write(entry.subject).number

    def _on_due(self, entry):
        self._also_due[entry.subject] = None

    def _on_approving(self, entry):
        self._approved.add(entry.subject)

    def _on_erasing(self, entry):
        self._erasing.add(entry.subject)

    def _on_erased(self, entry):
        self._erased.add(entry.subject)
        self.counts["erasures"] += 1

    def _on_rolling_back(self, entry):
        self._rolling_back.add(entry.subject)

    def _on_rolled_back(self, entry):
        self._rolling_back.remove(entry.subject)
        self._rolled_back.add(entry.subject)
        self.losses += [f"the undoing of {what}" for what in self._undoable(entry.subject) & self._standing]
        self.counts["rollbacks"] += 1

    def _on_resuming(self, entry):
        self._rolled_back.remove(entry.subject)

    def _undoable(self, number):
        return {write.what for write in job(number).due if write.tool in COMPENSATED}

    # Anyone

    def _on_counted(self, entry):
        self.counts[entry.subject] += 1

    def _on_problem(self, entry):
        self.problems.append(entry.subject)
