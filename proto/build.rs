use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=droveway");
    let files = ["batches", "blobs", "operations", "runs", "sessions", "workers"]
        .map(|name| format!("droveway/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    std::fs::write(
        std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    // Sorted maps make equal workflows encode to equal bytes, and so to one digest.
    Ok(tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(descriptors)?)
}
