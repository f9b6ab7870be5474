"""The same workload for ac_jax and for Rejax. Imports wait, so that each worker sets up JAX its own way."""

import dataclasses
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Workload:
    """Separate tanh networks for the actor and the critic, under Adam, in float32."""

    name: str
    env: str
    envs: int
    rollout: int
    epochs: int
    minibatches: int
    updates: int
    seeds: int = 1
    hidden: tuple[int, ...] = (64, 64)
    target: float | None = None

    @property
    def steps(self) -> int:
        """In one run."""
        return self.envs * self.rollout * self.updates

    def config(self) -> Any:
        """With ac_jax's defaults for all else: metrics, normalisation and time-limit bootstraps are on."""
        import ac_jax as ac

        algorithm: Any = ac.ActorCritic() if self.rollout == 1 else ac.A2C(rollout_steps=self.rollout)
        if self.epochs * self.minibatches > 1:
            algorithm = ac.PPO(rollout_steps=self.rollout, epochs=self.epochs, minibatches=self.minibatches)
        model = ac.MLP(self.hidden)
        return ac.Config(
            self.env, algorithm=algorithm, model=model, num_envs=self.envs, total_steps=self.steps
        )


def ours(make_config: Callable[[], Any], seeds: int = 1, all_cores: bool = True) -> Callable:
    """`train`, or `sweep` for several seeds."""
    import jax

    import ac_jax as ac

    if all_cores:
        ac.use_all_cores()
    config, keys = make_config(), [jax.random.key(seed) for seed in range(16)]
    train, sweep = ac.train, ac.sweep  # importing them is not part of the first call
    if seeds > 1:
        return lambda seed: sweep(config, keys[seed], seeds=seeds, progress=False).metrics
    return lambda seed: jax.block_until_ready(train(config, keys[seed], progress=False))


def rejax_agent(method: str, env: Any, steps: int, **settings: Any) -> Any:
    """With no evaluation. Rejax predates gymnax's six-value step, and copies its arguments."""
    import gymnax
    import rejax
    from gymnax.wrappers import FlattenObservationWrapper
    from gymnax.wrappers.compat import LegacyStepAPIWrapper

    class Legacy(LegacyStepAPIWrapper):
        def __deepcopy__(self, memo: Any) -> Any:
            return self

    env, params = gymnax.make(env) if isinstance(env, str) else (env, env.default_params)
    if len(env.observation_space(params).shape) > 1:
        env = FlattenObservationWrapper(env)
    agent = getattr(rejax, method).create(
        env=Legacy(env), env_params=params, total_timesteps=steps, eval_freq=steps, **settings
    )
    return agent.replace(eval_callback=lambda *_: ())


def rejax_ppo(work: Workload, **settings: Any) -> Any:
    """One epoch of one minibatch stands in for A2C."""
    return rejax_agent(
        "PPO",
        work.env,
        work.steps,
        num_envs=work.envs,
        num_steps=work.rollout,
        num_epochs=work.epochs,
        num_minibatches=work.minibatches,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": work.hidden},
        **settings,
    )


def peer(work: Workload) -> Callable:
    """Rejax on a workload."""
    return trainer(rejax_ppo(work), work.seeds)


def trainer(agent: Any, seeds: int) -> Callable:
    """Jitted, and vmapped over seeds, as Rejax's README says."""
    import jax

    train = jax.jit(jax.vmap(agent.train) if seeds > 1 else agent.train)
    keys = [jax.random.PRNGKey(seed) for seed in range(16)]
    keys = [jax.random.split(key, seeds) for key in keys] if seeds > 1 else keys
    return lambda seed: jax.block_until_ready(train(keys[seed]))
