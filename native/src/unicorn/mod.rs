//! Runs single traces under Unicorn, with a native code hook that records what each instruction wrote.

mod library;
mod recorder;
mod shadow;
mod tracer;

pub use library::{Cpu, Library};
pub use recorder::Recorder;
pub use tracer::{Lift, Limits};
