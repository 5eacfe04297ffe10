//! Governed, durable runs. Every action takes one road: request, policy, approval by a person if policy asks for it,
//! execution, verification, evidence.
//!
//! [`Runward`] is the whole API. It does no IO itself: give it an [`Executor`], a [`Store`], a [`Policy`] and a
//! [`Clock`] in [`Ports`], and call it inside a tokio runtime. `runward-ssh-exec`, `runward-store` and
//! `runward-policy` hold ready-made ones.
//!
//! ```no_run
//! use runward_core::{Caller, Ports, RunRequest, Runward};
//!
//! # async fn example(ports: Ports) -> runward_core::Result<()> {
//! let runward = Runward::open(ports)?;
//! let run = runward.run(&Caller::library("trainer"), RunRequest::new("gpu1", "nvidia-smi")).await?.done()?;
//! println!("{}{}", run.stdout, run.brief.summary);
//! # Ok(())
//! # }
//! ```

mod action;
mod admission;
mod after;
mod app;
mod approval;
mod budget;
mod bytes;
mod caller;
mod carrying;
mod check;
mod choose;
mod cleanup;
mod conducting;
mod cursor;
mod delegation;
mod errand;
mod error;
mod evidence;
mod executor;
mod findings;
mod gate;
mod grant;
mod id;
mod idempotency;
mod identity;
mod inventory;
mod ledger;
pub mod limits;
mod lookup;
mod mask;
mod model;
mod narrative;
mod needs;
mod news;
mod pipeline;
mod plan;
mod ports;
mod queueing;
pub mod quote;
mod recovery;
mod report;
mod request;
mod resolve;
mod review;
mod run;
mod samples;
mod sandbox;
mod seal;
mod series;
mod service;
mod sessions;
mod stage;
mod stop_request;
mod summary;
mod supervisor;
pub mod text;
mod transfer;
mod unredacted;
mod view;

pub use action::{Action, Input, Kind, Session, Target, Tier, sha256};
pub use app::*;
pub use approval::{Approval, Decision, SIGNATURE_NAMESPACE, Verdict, approval_statement, is_in_date};
pub use budget::Budget;
pub use bytes::Bytes;
pub use caller::{Access, Caller, Interface};
pub use choose::AUTO;
pub use cleanup::OrphanFilter;
pub use cursor::{Offsets, Stream};
pub use delegation::*;
pub use errand::{Errand, Returned};
pub use error::{Error, ErrorCode, Result};
pub use evidence::{Entry, Event, Evidence};
pub use executor::{Attention, End, Ending, Executor, Observer, Placement, Process, Reach, StopReport, Wait};
pub use findings::Findings;
pub use gate::{Authorized, check_host_key};
pub use grant::*;
pub use id::{Id, automatic_key, random_text};
pub use identity::{NodeIdentities, NodeIdentity};
pub use inventory::{Features, Gpu, Inventory, Partition};
pub use mask::{Mask, Secret};
pub use model::{Api, Meter, Model, ModelUse, Price, Spent};
pub use needs::{Batch, Job, Needs};
pub use plan::{Answer, Plan};
pub use ports::{Clock, Notifier, Policy, Ports, RunFilter, Secrets, Store, Usage};
pub use recovery::{ListedRun, RecoverRequest, Recovered, UnknownRun};
pub use report::*;
pub use request::*;
pub use review::Field;
pub use run::{Outcome, Run, State};
pub use samples::{Curve, Reading, Sample};
pub use sandbox::*;
pub use series::Series;
pub use service::{GlanceRequest, Plots, Runward, WatchRequest, Watched, Window};
pub use stage::{Stage, Step, StepRun};
pub use stop_request::{StopItem, StopRunsRequest};
pub use transfer::*;
pub use view::*;
