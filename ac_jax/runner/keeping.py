"""For `keep="best"`: the agent with the best evaluation, which also outlasts a resumed run's process."""

from pathlib import Path

import jax

from ac_jax.models.agent import Agent
from ac_jax.storage import checkpoints, results
from ac_jax.training.result import Result

FOLDER = "best"


class Best:
    """In a run's directory, it is a saved result of its own."""

    def __init__(self, directory: Path | None) -> None:
        self._folder = directory and directory / FOLDER
        self._agent: Agent | None = None

    def take(self, result: Result) -> None:
        """This is the best so far."""
        self._agent = jax.device_get(result.agent)
        if self._folder:
            checkpoints.add(self._folder, results.as_checkpoint(result)._replace(finished=True), keep=1)

    def put_into(self, result: Result) -> Result:
        """The result with the best agent. Without any evaluation, it keeps its own."""
        agent = self._agent
        if agent is None and self._folder and (stored := checkpoints.latest(self._folder)):
            agent = results.restored(result.config, stored).agent
        if agent is None:
            return result
        learner = result.state.learner._replace(agent=jax.device_put(agent))
        return result.replace(state=result.state._replace(learner=learner))
