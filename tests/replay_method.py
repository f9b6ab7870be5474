"""A method from outside the package, with a replay buffer, twin critics and target networks."""

import jax
import jax.numpy as jnp
import optax

import ac_jax as ac
from ac_jax import core
from ac_jax.algorithms import Algorithm, Experience, Head, moments


class Replay(Algorithm):
    """One-step actor-critic whose critics also go over old steps."""

    slots: int = 256
    tau: float = 0.1

    def networks(self, policy):
        return {"actor": policy, "critic": Head(1), "twin": Head(1)}

    def init(self, agent, num_envs):
        own = {"buffer": Experience.zeros(agent, self.slots), "stored": jnp.int32(0), "target": agent.params}
        return super().init(agent, num_envs)._replace(shared=own)

    def update(self, learner, rollout, batch):
        agent, own = learner.agent, learner.shared
        new = jax.tree.map(lambda array: array[:, 0], rollout)
        places = (own["stored"] + jnp.arange(len(new.reward))) % self.slots
        buffer = jax.tree.map(lambda old, fresh: old.at[places].set(fresh), own["buffer"], new)
        stored = own["stored"] + len(places)
        drawn = jax.random.randint(batch.key, places.shape, 0, jnp.minimum(stored, self.slots))
        old = jax.tree.map(lambda array: array[drawn], buffer).scaled_for(agent)

        def error(weights, step):
            ahead = [agent.critic(target, step.next_observation)[0] for target in own["target"][1:]]
            value = agent.critic(weights, step.observation)[0]
            return value, self.td_error(agent, step, value, jnp.minimum(*ahead))

        def objective(params, sample):
            step, replayed = sample
            delta, policy = error(params.critic, step)[1], agent.policy(params.actor, step.observation)
            actor = core.actor_objective(policy, step.action, delta, self.entropy * abs(delta))
            critics = [core.critic_objective(*error(weights, replayed)) for weights in params[1:]]
            return actor, *critics, moments(delta)

        learner, errors = self.ascend(learner, objective, (new, old), batch)
        target = optax.incremental_update(learner.agent.params, own["target"], self.tau)
        learner = learner._replace(shared={"buffer": buffer, "stored": stored, "target": target})
        return self.record_errors(learner, errors, batch)

    def steps_per_gradient(self, environment, model, num_envs):
        if model.recurrent:
            raise ac.ConfigError("Replay cannot train Recurrent")
        return super().steps_per_gradient(environment, model, num_envs)
