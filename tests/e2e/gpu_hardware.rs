//! Desktop processes, AMD's tools and unified memory. The vendors' tools are scripted.

use std::fs;

use runward_tests::{Lab, source};
use serde_json::{Value, json};

use crate::assert_has;

fn list_gpu_field(lab: &Lab, field: &str) -> Value {
    let inventory = lab.json(&["node", "ls"]);
    inventory["items"][0]["gpus"].as_array().unwrap().iter().map(|gpu| gpu[field].clone()).collect()
}

fn print_on_gpus(lab: &Lab, options: &str, text: &str) -> String {
    lab.cli(&["wait", &lab.start_with(&format!("--on dev {options}"), &format!("echo {text}"))]).stdout
}

#[test]
fn desktop_processes_and_mps_server_leave_gpu_free_but_jobs_do_not() {
    const REMOTE_DESKTOP: &str = "/usr/libexec/gnome-remote-desktop-daemon";
    const MPS_SERVER: &str = "nvidia-cuda-mps-server";
    // Each case is one GPU: its utilization, its processes as type, name and MiB, and whether it is free.
    let cases = [
        (0, vec![("C+G", REMOTE_DESKTOP, 300)], true),
        (0, vec![("C", MPS_SERVER, 28)], true),
        (25, vec![("G", "/usr/lib/xorg/Xorg", 1900), ("G", "/usr/bin/gnome-shell", 700)], true),
        (0, vec![("C+G", "/usr/share/code/code --type=gpu-process --lang=en,de", 200)], true),
        (0, vec![("C", MPS_SERVER, 28), ("M+C", "python", 400)], false),
        // This driver attributes the memory of MPS clients to the server.
        (0, vec![("C", MPS_SERVER, 9000)], false),
        (0, vec![("C+G", REMOTE_DESKTOP, 300), ("C", "/home/gnome-user/bin/python", 400)], false),
        (0, vec![("G", "/usr/lib/xorg/Xorg", 300), ("G", "./render", 9000)], false),
    ];
    let pid = std::process::id();
    let [mut gpu_rows, mut compute_rows, mut process_report] = <[String; 3]>::default();
    for (index, (utilization, processes, _)) in cases.iter().enumerate() {
        let used_mib: u32 = processes.iter().map(|(_, _, mib)| mib).sum();
        gpu_rows +=
            &format!("{index}, GPU-{index}, 32607, {used_mib}, {utilization}, NVIDIA GeForce RTX 5090\n");
        process_report += &format!("GPU 00000000:{:02X}:00.0\n    Processes\n", index + 1);
        for (kind, name, mib) in processes {
            if kind.contains('C') {
                compute_rows += &format!("GPU-{index}, {pid}, {name}\n");
            }
            process_report += &format!(
                "        Process ID : {pid}\n            Type : {kind}\n            Name : {name}\n            Used GPU Memory : {mib} MiB\n"
            );
        }
    }
    let lab = Lab::default();
    lab.sshd.script_gpus("cards", &gpu_rows);
    lab.sshd.script_gpus("apps", &compute_rows);
    lab.sshd.script_gpus("pids", &process_report);
    assert_eq!(list_gpu_field(&lab, "free"), json!(cases.map(|(.., is_free)| is_free)));
    assert_eq!(print_on_gpus(&lab, "--gpus 4", "$CUDA_VISIBLE_DEVICES"), "0,1,2,3\n");
    // The memory of a desktop is not available to the run.
    assert_eq!(print_on_gpus(&lab, "--gpus 3 --gpu-memory 31G", "$CUDA_VISIBLE_DEVICES"), "0,1,3\n");
}

#[test]
fn amd_smi_gpus_are_leased_with_hip_indices_relative_to_rocr() {
    let lab = Lab::default();
    lab.sshd.install("amd-smi", &fs::read_to_string(source("tests/src/amd-smi.sh")).unwrap());
    lab.append("node/home/.bash_profile", "export HIP_VISIBLE_DEVICES=3,2,1,0\n");
    assert_eq!(list_gpu_field(&lab, "free"), json!([false, true, true, true]));
    assert_eq!(list_gpu_field(&lab, "use_percent"), json!([97, 0, 0, 0]));
    assert_eq!(list_gpu_field(&lab, "memory_bytes")[0], 196_592_u64 << 20);
    assert_eq!(
        print_on_gpus(&lab, "--gpus 3 --gpu-model MI300X", "$ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES"),
        "GPU-b200000000000002,GPU-c300000000000003,0 0,1,2\n"
    );

    lab.sshd.install("rocm-smi", "#!/bin/sh\necho 'rocm-smi is replaced by amd-smi'; exit 1");
    assert_eq!(list_gpu_field(&lab, "index"), json!([0, 1, 2, 3]));
    lab.sshd.install("amd-smi", "#!/bin/sh\necho 'ERROR:root:Drivers not loaded'; exit 255");
    assert_has(&lab.json(&["node", "ls"])["items"][0]["gpu_problem"], "Drivers not loaded");
}

#[test]
fn nvidia_gpu_without_memory_figures_uses_system_memory() {
    let lab = Lab::default();
    lab.sshd.script_gpus("cards", "0, GPU-0, [N/A], [N/A], 0, NVIDIA GB10\n");
    assert_eq!(list_gpu_field(&lab, "unified_memory"), json!([true]));
    assert_eq!(list_gpu_field(&lab, "free"), json!([true]));
    assert_eq!(print_on_gpus(&lab, "--gpus 1 --gpu-memory 100M", "$CUDA_VISIBLE_DEVICES"), "0\n");
    assert_eq!(lab.submit("--on dev --gpus 1 --gpu-memory 100T", "true")["error"]["code"], "unsupported");
    lab.sshd.script_gpus("apps", &format!("GPU-0, {}, python\n", std::process::id()));
    assert_eq!(list_gpu_field(&lab, "free"), json!([false]));
}

#[test]
fn amd_apu_uses_gtt_memory_and_yields_to_a_discrete_gpu() {
    let lab = Lab::default();
    let apu_table = "device,Unique ID,GPU use (%),VRAM Total Memory (B),VRAM Total Used Memory (B),GTT Total Memory (B),\
                     GTT Total Used Memory (B),Card Series,GFX Version\n\
                     card0,0x0,0,536870912,191729920,103079215104,18719476,Radeon 8060S Graphics,gfx1151\n";
    let install = |table: &str| lab.sshd.install("rocm-smi", &format!("#!/bin/sh\nprintf %s '{table}'"));
    install(apu_table);
    assert_eq!(list_gpu_field(&lab, "memory_bytes"), json!([96_u64 << 30]));
    assert_eq!(print_on_gpus(&lab, "--gpus 1 --gpu-memory 64G", "$ROCR_VISIBLE_DEVICES"), "0\n");

    install(&format!(
        "{apu_table}card1,0xab,0,21458059264,27856896,103079215104,0,Radeon RX 7900 XT,gfx1100\n"
    ));
    assert_eq!(list_gpu_field(&lab, "unified_memory"), json!([true, null]));
    assert_eq!(print_on_gpus(&lab, "--gpus 1", "$ROCR_VISIBLE_DEVICES"), "GPU-00000000000000ab\n");
    assert_eq!(print_on_gpus(&lab, "--gpus 1 --gpu-model 8060S", "$ROCR_VISIBLE_DEVICES"), "0\n");
}
