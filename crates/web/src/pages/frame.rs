//! What is around every page, and what shows in its place without a login.

use maud::{DOCTYPE, Html, html};

const SECTIONS: [(&str, &str); 5] =
    [("", "Overview"), ("runs", "Runs"), ("nodes", "Nodes"), ("apps", "Apps"), ("evidence", "Evidence")];

pub(super) fn frame(section: &str, home: Option<&str>) -> Html {
    html! {
        (DOCTYPE)
        html lang="en" data-home=[home] {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { "runward" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/style.css";
                script type="module" src="/app.js" {}
            }
            body {
                a.skip href="#page" { "Skip to the page" }
                header.top {
                    a.brand href="/" { img src="/icon.svg" alt="" width="22" height="22"; "runward" }
                    nav aria-label="Sections" {
                        @for (path, name) in SECTIONS {
                            a href={ "/" (path) } aria-current=[(path == section).then_some("page")] {
                                (name)
                                @if path.is_empty() { span #waiting data-src="/view/waiting" {} }
                            }
                        }
                    }
                    div.account {
                        span #caller data-src="/view/caller" {}
                        button.quiet #theme type="button" aria-label="Switch between light and dark" { "◐" }
                        button.quiet #logout type="button" { "Log out" }
                    }
                }
                p.banner #offline role="status" hidden { "runward does not answer. Runs go on, and this page keeps trying." }
                main #page tabindex="-1" { p.muted { "Loading…" } noscript { "The dashboard needs JavaScript." } }
                (door(home.is_none()))
                p #toast role="status" {}
            }
        }
    }
}

fn door(is_shared: bool) -> Html {
    html! {
        section.card.door #door hidden {
            h1 { "Log in to runward" }
            p.error #why role="alert" {}
            @if is_shared {
                form #token {
                    label { "Your token" input name="token" type="password" autocomplete="current-password" required; }
                    button.primary { "Log in" }
                }
                p.muted { "The server's operator makes one with " code { "runward token add NAME" } "." }
            } @else {
                p { "Run this in a terminal:" }
                pre.command { "runward ui" }
                p.muted { "The address of a run lets nobody in, so it is safe to pass on." }
            }
        }
    }
}
