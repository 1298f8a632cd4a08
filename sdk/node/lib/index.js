const { Client } = require("./client.js");
const { BuildFailed, Denied, DrovewayError, Invalid } = require("./errors.js");
const { NotFound, OverQuota, RunFailed, Unavailable } = require("./errors.js");

// Node finds the names for `import` only in a literal like this one.
module.exports = {
  BuildFailed,
  Client,
  Denied,
  DrovewayError,
  Invalid,
  NotFound,
  OverQuota,
  RunFailed,
  Unavailable,
};
