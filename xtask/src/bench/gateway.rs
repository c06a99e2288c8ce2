//! Times a call through `serve`, beside the same through `exec`.

use anyhow::Result;

use super::table::{self, Unit};
use super::workload::Workload;
use super::wrapper::{Sandbox, Wrapper};
use super::{Bench, calls};

pub fn measure(bench: &Bench) -> Result<()> {
    let wrappers = [Wrapper::Exec, Wrapper::Exec, Wrapper::RelayedExec, Wrapper::Serve];
    let names = ["`exec`", "`exec` again (control)", "a byte relay before `exec`", "`serve`"];
    for workload in [Workload::Filesystem, Workload::Echo] {
        let rows = calls::race(bench, workload, &wrappers.map(|it| it(Sandbox::Broker)))?;
        let rows = Vec::from_iter(names.into_iter().zip(rows.into_iter().map(|(_, times)| times)));
        table::print(&rows, Unit::Micro, &[("`exec`", 0)]);
    }
    Ok(())
}
