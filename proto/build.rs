fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=droveway");
    let files = ["blobs", "runs", "workers"].map(|name| format!("droveway/v1/{name}.proto"));
    // Sorted maps make equal workflows encode to equal bytes, and so to one digest.
    tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
