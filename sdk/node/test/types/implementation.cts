// The code has all that the published types promise, and nothing else.

import published = require("droveway");
import publishedAiralogy = require("droveway/airalogy");
import airalogy = require("../../lib/airalogy/index.js");
import implementation = require("../../lib/index.js");

type Undeclared<Code, Types> = Exclude<keyof Code, keyof Types>;
declare function none<_Names extends never>(): void;

implementation satisfies typeof published;
airalogy satisfies typeof publishedAiralogy;
none<Undeclared<typeof implementation, typeof published>>();
none<Undeclared<typeof airalogy, typeof publishedAiralogy>>();
none<Undeclared<InstanceType<typeof implementation.Client>, published.Client>>();
