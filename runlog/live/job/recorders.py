"""What the monitor adds to a launch's folder from threads of its own: samples, followed logs and provenance."""

import contextlib
import time

from runlog.live.job.copier import Copier
from runlog.live.job.provenance import Provenance
from runlog.live.job.sampler import Sampler
from runlog.live.job.supervisor import Job, Link
from runlog.model import strict_json
from runlog.recording import run_folder
from runlog.recording.appender import LineAppender


class Recorders:
    def __init__(self, link: Link, job: Job, gpu: str | None) -> None:
        self._about = link.launch / run_folder.ABOUT
        self.copier = Copier(link, self._note)
        self.copier.start()
        self.sampler = Sampler(link, gpu, job.interval_s)
        self._provenance = Provenance(job.command, job.environment, self.sampler.job_processes, self._note)

    def _note(self, kind: str, **facts: object) -> None:
        with contextlib.suppress(OSError), contextlib.closing(LineAppender(self._about)) as about:
            about.append(strict_json.dumps({"type": kind, "time": time.time()} | facts))

    def finish(self) -> None:
        self.sampler.finish()
        self.copier.finish()
        self._provenance.finish()
