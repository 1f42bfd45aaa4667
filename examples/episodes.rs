//! Resets: a recurrent policy learns by REINFORCE, from rollouts in which episodes begin and end anywhere.
//!
//! An episode shows a cue at its first step, and nothing after that. Each action that names the cue earns
//! a reward. So the policy must remember within an episode, and gains nothing from the one before.

use packrnn::ndarray::{Array2, Array3, Axis};
use packrnn::{
    Cell, Direction, Layout, Linear, Loss, Optimizer, Result, Rng, Rnn, Tape, pack_padded,
};

const CUES: usize = 4;
const WORLDS: usize = 16;
const STEPS: usize = 24;

/// Returns the mean reward in the last rollout.
pub(crate) fn train() -> Result<f32> {
    let mut rng = Rng::new(1);
    let mut policy =
        (Rnn::builder(Cell::Gru, CUES, 16).build(&mut rng)?, Linear::new(16, CUES, &mut rng)?);
    let mut optimizer = Optimizer::rmsprop(5e-3);
    let (mut state, mut cues, mut mean_reward) =
        (policy.0.zero_state(WORLDS)?, [None; WORLDS], 0.0);
    for _ in 0..200 {
        // Acting goes a step at a time. An episode may go on from the last rollout, so the state does too.
        let (rnn, head) = &policy;
        let initial = state.clone();
        let mut seen = Array3::zeros((STEPS, WORLDS, CUES));
        let (mut starts, mut actions) =
            (Array2::default((STEPS, WORLDS)), Array2::zeros((STEPS, WORLDS)));
        let mut rewards = Array2::zeros((STEPS, WORLDS));
        for step in 0..STEPS {
            for (world, cue) in cues.iter_mut().enumerate() {
                if cue.is_none() || rng.below(5) == 0 {
                    seen[[step, world, *cue.insert(rng.below(CUES))]] = 1.0;
                    starts[[step, world]] = true;
                    state.reset(&[world])?;
                }
            }
            let logits = head.forward(rnn.step(&seen.index_axis(Axis(0), step), &mut state)?)?;
            for (world, &action) in logits.sample_categorical(&mut rng)?.iter().enumerate() {
                actions[[step, world]] = action;
                rewards[[step, world]] = f32::from(cues[world] == Some(action));
            }
        }
        mean_reward = rewards.mean().unwrap_or(0.0);

        // Learning takes the whole rollout in one call, and meets the states that acting did.
        let (lengths, layout, tape) = ([STEPS; WORLDS], Layout::TimeMajor, Tape::recording());
        let (seen, starts) =
            (pack_padded(&seen, &lengths, layout)?, pack_padded(&starts, &lengths, layout)?);
        let remembered = tape.rnn_with_resets(rnn, &seen, &starts, Some(&initial.into()))?;
        let logits = tape.linear(head, remembered.output())?;
        let surprises =
            tape.cross_entropy(&logits, &pack_padded(&actions, &lengths, layout)?, Loss::PerToken)?;

        // An action gets credit for the later rewards of its own episode, at a discount.
        let discounts =
            starts.shift(-1)?.map(|ends| ends.mapv(|ends| if ends { 0.0 } else { 0.3 }))?;
        let gains = pack_padded(&(rewards - mean_reward), &lengths, layout)?;
        let advantages = tape.linear_recurrence(&discounts, &gains, Direction::Reverse, None)?;
        let loss = tape.loss(&tape.eval(advantages * surprises)?, Loss::Mean)?;
        optimizer.step(&mut policy, &tape.backward(&loss)?)?;
    }
    Ok(mean_reward)
}

fn main() -> Result<()> {
    println!("mean reward {:.2}, where guessing gives 0.25", train()?);
    Ok(())
}
