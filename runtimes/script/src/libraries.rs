//! The libraries of the `office` image: where they come from, and how they are compiled and loaded.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::path::Path;

use droveway_runtime_api::Refusal;
use rquickjs::{Context, Ctx, Exception, Runtime, Value, qjs};

/// In an image. Each library has a folder there, with its source, its bytecode and its licence.
pub const FOLDER: &str = "usr/local/lib/office";
pub const SOURCE: &str = "index.js";
pub const BYTECODE: &str = "index.bytecode";

pub struct Library {
    pub global: &'static str,
    /// On npm.
    pub package: &'static str,
    /// Its build for browsers, in the package.
    pub file: &'static str,
    edits: &'static [Edit],
}

/// A text that the build has once, and what replaces it. Each build has its own copy of zlib in JavaScript, which takes
/// half of a small document's time, and which nothing outside it can reach. These lead to `js/compression.js` instead.
type Edit = (&'static str, &'static str);

const CRC_OF_JSZIP: Edit = (
    r#"void 0!==e&&e.length?"string""#,
    r#"void 0!==e&&e.length?e instanceof Uint8Array?$compression.crc32(e,0|t):"string""#,
);

pub const LIBRARIES: [Library; 6] = [
    Library {
        global: "ExcelJS",
        package: "exceljs@4.4.0",
        file: "dist/exceljs.bare.min.js",
        edits: &[("new s[this._pakoAction]", "new $compression[this._pakoAction]"), CRC_OF_JSZIP],
    },
    Library {
        global: "docx",
        package: "docx@9.7.1",
        file: "dist/index.iife.js",
        edits: &[
            ("new i[this._pakoAction]", "new $compression[this._pakoAction]"),
            (r#"void 0 !== e && e.length ? "string""#, CRC_OF_JSZIP.1),
        ],
    },
    // The bundle that has JSZip inside also replaces `Promise`.
    Library { global: "PptxGenJS", package: "pptxgenjs@4.0.1", file: "dist/pptxgen.min.js", edits: &[] },
    Library {
        global: "JSZip",
        package: "jszip@3.10.1",
        file: "dist/jszip.min.js",
        edits: &[("new i[this._pakoAction]", "new $compression[this._pakoAction]"), CRC_OF_JSZIP],
    },
    Library {
        global: "PDFLib",
        package: "pdf-lib@1.17.1",
        file: "dist/pdf-lib.min.js",
        edits: &[
            ("r.encode?lo.deflate(", "r.encode?$compression.deflate("),
            ("this.stream(lo.deflate(", "this.stream($compression.deflate("),
            ("hn=function(t){return function", "hn=function(t){return $compression.inflateText(t);return function"),
        ],
    },
    Library { global: "fontkit", package: "@pdf-lib/fontkit@1.1.1", file: "dist/fontkit.umd.min.js", edits: &[] },
];

/// A function that gives the library. Each either declares its name or fills `module`.
fn wrapped(global: &str, source: &str) -> String {
    let parameters = format!("module, exports, require, define, {global}, $compression");
    format!("(function ({parameters}) {{{source}\n;return {global} ?? module.exports}})")
}

fn edited(library: &Library, source: &str) -> Result<String, Refusal> {
    library.edits.iter().try_fold(source.to_owned(), |source, (old, new)| match source.matches(old).count() {
        1 => Ok(source.replace(old, new)),
        count => Err(Refusal(format!("{} has `{old}` {count} times, and not once", library.file))),
    })
}

/// Runs none of the library's code. rquickjs writes bytecode only for modules, whose strict mode a bundle may not bear.
pub fn compile(library: &Library, source: &str) -> Result<Vec<u8>, Refusal> {
    let global = library.global;
    let text = CString::new(wrapped(global, &edited(library, source)?));
    let name = CString::new(global);
    let text = text.map_err(Refusal::new)?;
    let name = name.map_err(Refusal::new)?;
    let context = Runtime::new().and_then(|runtime| Context::full(&runtime)).map_err(Refusal::new)?;
    context.with(|ctx| {
        let raw = ctx.as_raw().as_ptr();
        let mut size = 0;
        // SAFETY: both strings end in NUL, the value is owned once, and the buffer is copied before it is freed.
        unsafe {
            let flags = qjs::JS_EVAL_FLAG_COMPILE_ONLY as _;
            let code = qjs::JS_Eval(raw, text.as_ptr(), text.as_bytes().len() as _, name.as_ptr(), flags);
            let code = Value::from_raw(ctx.clone(), code);
            let flags =
                (qjs::JS_WRITE_OBJ_BYTECODE | qjs::JS_WRITE_OBJ_STRIP_SOURCE | qjs::JS_WRITE_OBJ_STRIP_DEBUG) as _;
            let buffer = (!code.is_exception()).then(|| qjs::JS_WriteObject(raw, &mut size, code.as_raw(), flags));
            let buffer = buffer.filter(|buffer| !buffer.is_null());
            let buffer = buffer.ok_or_else(|| Refusal(format!("{global} does not compile: {:?}", ctx.catch())))?;
            let bytes = std::slice::from_raw_parts(buffer, size as _).to_vec();
            qjs::js_free(raw, buffer.cast());
            Ok(bytes)
        }
    })
}

/// The function of [`wrapped`]. An image of another release may hold bytecode that this engine refuses.
pub(crate) fn load<'js>(ctx: Ctx<'js>, global: String) -> rquickjs::Result<Value<'js>> {
    let folder = Path::new("/").join(FOLDER).join(&global);
    if let Ok(bytes) = std::fs::read(folder.join(BYTECODE)) {
        let raw = ctx.as_raw().as_ptr();
        // SAFETY: the bytes are the image's, which the task's author chose, and this process is the task's own.
        // `JS_EvalFunction` takes over the code, and its result is owned once.
        unsafe {
            let code = qjs::JS_ReadObject(raw, bytes.as_ptr(), bytes.len() as _, qjs::JS_READ_OBJ_BYTECODE as _);
            let value = if qjs::JS_IsException(code) { code } else { qjs::JS_EvalFunction(raw, code) };
            if !qjs::JS_IsException(value) {
                return Ok(Value::from_raw(ctx, value));
            }
        }
        ctx.catch();
    }
    let missing = format!("this image has no {global}; set `image: office`");
    let source = std::fs::read_to_string(folder.join(SOURCE)).map_err(|_| Exception::throw_message(&ctx, &missing))?;
    crate::engine::evaluate(&ctx, &global, wrapped(&global, &source))
}
