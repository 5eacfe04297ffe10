//! Nodes, with a tile for each GPU, and their queues.

use maud::{Html, html};
use runward_core::{
    Gpu, Id, Inventory, ListRequest, Result, RunBrief, State, TargetView, Tier, limits, text,
};
use runward_daemon::Client;

use super::parts::{SELDOM, badge, empty, problem, prose};

pub(super) async fn page(client: &Client) -> Result<Html> {
    let open = ListRequest {
        state: vec![State::Queued, State::Running],
        limit: Some(limits::PAGE_ITEMS),
        ..ListRequest::default()
    };
    let (mut nodes, runs) = tokio::try_join!(client.targets(()), client.list(open))?;
    nodes.items.retain(|target| target.tier != Some(Tier::Sandbox));
    Ok(html! {
        div data-title="Nodes" data-again=(SELDOM) {
            div.heading { h1 { "Nodes" } }
            @for one in &nodes.items { (node(one, &runs.items)) }
            @if nodes.items.is_empty() { (empty("No nodes yet", "Any machine that you can reach with ssh will do: `runward node add gpu1 me@host --tier dev`.")) }
        }
    })
}

/// A node also tells of runs that are another caller's or another client's.
fn holder(id: &Id, runs: &[RunBrief]) -> Html {
    match runs.iter().find(|run| run.run_id == *id) {
        Some(run) => html! { a href={ "/runs/" (id) } { (run.name.as_ref().unwrap_or(&run.command)) } },
        None => html! { "run " span.id { (id) } },
    }
}

fn node(node: &TargetView, runs: &[RunBrief]) -> Html {
    let Inventory { gpus, gpu_problem, queue, cpus, load, disk_free_bytes, partitions } =
        node.inventory.clone().unwrap_or_default();
    let about = [
        node.user.as_ref().zip(node.host.as_ref()).map(|(user, host)| format!("{user}@{host}")),
        load.zip(cpus).map(|(load, cpus)| format!("load {load:.1} of {cpus}")),
        disk_free_bytes.map(|bytes| format!("{} free", text::size(bytes))),
        (!gpus.is_empty()).then(|| {
            format!(
                "{} of {} free",
                gpus.iter().filter(|gpu| gpu.free).count(),
                text::count(gpus.len(), "GPU")
            )
        }),
    ];
    html! {
        section.card.pad.node id={ "node-" (node.target) } {
            div.split {
                h2 {
                    a href={ "/runs?target=" (node.target) } { (node.target) }
                    @if node.reachable == Some(false) { (badge("bad", "unreachable")) }
                    @for tag in node.tier.map(Tier::name).into_iter().chain(node.scheduler.as_deref()).chain(node.tags.iter().map(String::as_str)) { span.tag { (tag) } }
                }
                p.muted { (about.into_iter().flatten().collect::<Vec<_>>().join(" · ")) }
            }
            @if let Some(error) = &node.problem { (problem(error)) }
            @if let Some(trouble) = gpu_problem { p.error { (prose(&trouble)) } }
            @if !gpus.is_empty() { ul.tiles { @for gpu in &gpus { (tile(gpu, runs)) } } }
            @for one in partitions {
                p { strong { (text::visible(&one.partition)) } " " span.muted { (one.idle_nodes) " of " (text::count(one.nodes as usize, "machine")) " idle " (text::visible(&one.gres.unwrap_or_default())) } }
            }
            @let pending: Vec<_> = runs.iter().rev().filter(|run| run.target == node.target && run.state == State::Queued && !queue.contains(&run.run_id)).collect();
            @if !queue.is_empty() || !pending.is_empty() {
                h3 { "Queue" }
                ol.queue {
                    @for id in &queue { li { (holder(id, runs)) } }
                    @for run in pending { li { (holder(&run.run_id, runs)) " " span.muted { (text::visible(run.waits_for.as_deref().unwrap_or_default())) } } }
                }
            }
        }
    }
}

fn tile(gpu: &Gpu, runs: &[RunBrief]) -> Html {
    let memory = |bytes: Option<u64>| bytes.map_or("?".into(), text::memory);
    html! {
        li.tile.free[gpu.free].ours[gpu.run_id.is_some()] {
            div.split { strong { "GPU " (gpu.index) } span { (gpu.use_percent.map_or("?".into(), |percent| format!("{percent}%"))) } }
            p.muted { (text::visible(&gpu.model)) }
            progress max=(gpu.memory_bytes.unwrap_or(1)) value=(gpu.used_bytes.unwrap_or(0)) aria-label="Memory in use" {}
            p.muted { (memory(gpu.used_bytes)) " of " (memory(gpu.memory_bytes)) }
            p.holder {
                @if let Some(id) = &gpu.run_id { (holder(id, runs)) }
                @else if gpu.free { "Free" }
                @else if !gpu.strangers.is_empty() { (text::clip(&gpu.strangers.join(", "), 80)) }
                @else if gpu.withheld { "Not for this account" }
                @else { "In use" }
            }
        }
    }
}
