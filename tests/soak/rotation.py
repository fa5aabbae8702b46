"""Rotates the encryption key as the manual says, with kills for the restarts."""


class Rotation:
    def __init__(self, setting):
        self._setting = setting
        self.finished = 0
        self.keys = setting.keys[:1]
        """What a worker that starts now is given, the newest first."""
        self._rekeying = False

    def advance(self, progress, held):
        """`progress` is the share of the kills that are over. `held` has each worker's keys."""
        setting, following = self._setting, self.finished + 1
        if self._rekeying:
            self.drop_old_key()
        elif len(self.keys) == 1:
            if progress >= following / len(setting.keys):
                self.keys = [setting.keys[following], *self.keys]
        elif all(keys == self.keys for keys in held):
            self._rekeying = setting.rekey_due.value = True

    def drop_old_key(self):
        """Only if a rekey has finished."""
        if self._rekeying and not self._setting.rekey_due.value:
            self.keys, self._rekeying = self.keys[:1], False
            self.finished += 1
            self._setting.journal.note("counted", "rotations")
