//! The functions that the JavaScript prelude is built on. `js/host.d.ts` gives their types.

use std::io::{Read, Write};
use std::rc::Rc;
use std::time::Duration;

use droveway_runtime_api::Refusal;
use rquickjs::{Ctx, Exception, Function, Object, Result, TypedArray};
use serde_json::{Value, json};

use crate::project::Project;
use crate::{compression, libraries, office, patch};

const LOG_BYTES_MAX: usize = 2000;

type Bytes<'js> = TypedArray<'js, u8>;

fn thrown<T>(ctx: &Ctx, done: std::result::Result<T, Refusal>) -> Result<T> {
    done.map_err(|refusal| Exception::throw_message(ctx, &refusal.0))
}

#[allow(unsafe_code)]
fn content<'a>(bytes: &'a Bytes) -> &'a [u8] {
    // SAFETY: no JavaScript runs while a native function holds the slice.
    unsafe { bytes.as_bytes() }.unwrap_or_default()
}

/// The functions that take and give JSON, for scripts and for agents' tools.
pub fn call(project: &Project, name: &str, arguments: Value) -> std::result::Result<Value, Refusal> {
    match name {
        "fs_patch" => patch::apply(project, serde_json::from_value(arguments)?),
        "ooxml_unpack" => office::unpack(project, serde_json::from_value(arguments)?),
        "ooxml_pack" => office::pack(project, serde_json::from_value(arguments)?),
        "exists" => Ok(json!(project.exists(&serde_json::from_value::<String>(arguments)?))),
        "stat" => project.stat(&serde_json::from_value::<String>(arguments)?),
        "list" => project.list(&serde_json::from_value::<String>(arguments)?),
        "mkdir" => project.make_folder(&serde_json::from_value::<String>(arguments)?).map(|()| Value::Null),
        _ => Err(Refusal(format!("there is no function {name}"))),
    }
}

pub fn host<'js>(ctx: &Ctx<'js>, project: &Rc<Project>) -> Result<Object<'js>> {
    let host = Object::new(ctx.clone())?;
    macro_rules! define {
        ($name:literal, $function:expr) => {
            host.set($name, Function::new(ctx.clone(), $function)?.with_name($name)?)?
        };
    }
    let own = Rc::clone(project);
    define!("read", move |ctx: Ctx<'js>, path: String| Bytes::new_copy(ctx.clone(), thrown(&ctx, own.read(&path))?));
    let own = Rc::clone(project);
    define!("write", move |ctx: Ctx<'js>, path: String, bytes: Bytes<'js>| thrown(
        &ctx,
        own.write(&path, content(&bytes))
    ));
    let own = Rc::clone(project);
    define!("call", move |ctx: Ctx<'js>, name: String, json: String| {
        let arguments = serde_json::from_str(&json).map_err(Refusal::from);
        thrown(&ctx, arguments.and_then(|arguments| call(&own, &name, arguments))).map(|answer| answer.to_string())
    });
    define!("checkArchive", |ctx: Ctx<'js>, name: String, bytes: Bytes<'js>| {
        thrown(&ctx, office::Package::read(&name, content(&bytes)).map(drop))
    });
    define!("encode", |ctx: Ctx<'js>, text: rquickjs::String<'js>| Bytes::new_copy(ctx, text.to_string_lossy()?));
    define!("decode", |bytes: Bytes<'js>| String::from_utf8_lossy(content(&bytes)).into_owned());
    define!("log", |line: rquickjs::String<'js>| {
        let line = line.to_string_lossy()?;
        Ok::<_, rquickjs::Error>(writeln!(std::io::stderr(), "{}", &line[..line.floor_char_boundary(LOG_BYTES_MAX)])?)
    });
    define!("sleep", |ms: f64| std::thread::sleep(Duration::try_from_secs_f64(ms / 1000.0).unwrap_or_default()));
    define!("random", |ctx: Ctx<'js>, size: usize| {
        let mut bytes = vec![0; size];
        std::fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
        Bytes::new_copy(ctx, bytes)
    });
    define!("sha512", |ctx: Ctx<'js>, bytes: Bytes<'js>| {
        Bytes::new_copy(ctx, ring::digest::digest(&ring::digest::SHA512, content(&bytes)))
    });
    define!("crc32", |bytes: Bytes<'js>, before: i32| compression::crc32(content(&bytes), before));
    define!("deflate", |ctx: Ctx<'js>, bytes: Bytes<'js>, is_raw: bool, level: i32| {
        Bytes::new_copy(ctx, compression::deflate(content(&bytes), is_raw, level))
    });
    define!("inflate", |ctx: Ctx<'js>, bytes: Bytes<'js>, is_raw: bool| {
        Bytes::new_copy(ctx, compression::inflate(content(&bytes), is_raw))
    });
    define!("library", libraries::load);
    Ok(host)
}
