// The main job with the npm package soap, which makes its stubs from the WSDL as it runs.
//
// npm install --prefix examples/node; node examples/node/client.js [SITE]

import fs from "node:fs";
import soap from "soap";

const SEARCH = `
<queryRegistry xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds'><table>chromFrag</table></queryRegistry>`;
// The rows come in base64, because several SOAP libraries trim text or drop parts of it.
const QUERY = `
<gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
  <sqlQueryStatement name='short'>
    <sqlParameter position='1'>2000</sqlParameter>
    <expression>select id, motif, round(len * 0.00034, 2) as µm from chromFrag where len &lt; ? order by id</expression>
    <csvStream name='rows' encoding='base64'/>
  </sqlQueryStatement>
</gridDataServicePerform>`;
const LARGE = `
<gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
  <sqlQueryStatement name='large'>
    <expression>select * from chromFrag a join chromFrag b using (chromosome) where chromosome = 1</expression>
    <csvStream name='rows'/>
  </sqlQueryStatement>
  <outputStream name='pairs'><fromLocal from='rows'/></outputStream>
</gridDataServicePerform>`;
const WRONG = `
<gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
  <sqlQueryStatement name='wrong'>
    <expression>select * from toads</expression>
    <csvStream name='rows'/>
  </sqlQueryStatement>
</gridDataServicePerform>`;

const site = (process.argv[2] ?? "http://127.0.0.1:8080").replace(/\/$/, "");

async function stub(handle) {
  const client = await soap.createClientAsync(`${handle}?wsdl`);
  if (process.env.GDS_TOKEN) client.setSecurity(new soap.BearerSecurity(process.env.GDS_TOKEN));
  return client;
}

// Inside an xsd:any, soap gives an array only for an element that is repeated.
const listed = (value) => [value ?? []].flat();

// Blocks may end inside a character, and only `end` says that there are no more.
async function download(session, streamId, path) {
  const part = path.replace(/csv$/, "part");
  fs.writeFileSync(part, "");
  let end;
  for (let blockNumber = 1; !end; blockNumber++) {
    const [reply] = await session.getBlockAsync({ streamId, blockNumber });
    for (const block of listed(reply.block)) fs.appendFileSync(part, block.$value, "base64");
    end = reply.end?.attributes;
  }
  if (fs.statSync(part).size !== Number(end.bytes)) throw new Error("The result is not whole.");
  fs.renameSync(part, path);
  console.log(`Saved ${path}: ${end.bytes} bytes in ${end.blocks} blocks`);
}

async function main() {
  const registry = await stub(`${site}/ogsa/services/ogsadai/DAIServiceGroupRegistry`);
  const [found] = await registry.findServiceDataAsync({ queryExpression: { $xml: SEARCH } });
  const [entry] = listed(found.result.serviceDataValues?.entry);
  if (!entry) throw new Error("No resource that you may read has the table chromFrag. Is GDS_TOKEN set?");
  const [handle] = listed(entry.memberServiceLocator.handle);
  console.log("Factory:", handle);

  const [created] = await (await stub(handle)).createServiceAsync({});
  const session = await stub(created.locator.handle[0]);
  try {
    const [reply] = await session.performAsync({ $xml: QUERY });
    process.stdout.write(reply.gridDataServiceResponse.result[0].$value, "base64");

    await session.performAsync({ $xml: LARGE });
    await download(session, "pairs", "pairs.csv");

    try {
      await session.performAsync({ $xml: WRONG });
    } catch (error) {
      const fault = error.root?.Envelope?.Body?.Fault?.detail?.fault;
      if (!fault) throw error;
      console.log(`Fault ${fault.faultcode.$value}: ${fault.extension.cause.message}`);
    }
  } finally {
    await session.destroyAsync({});
  }
  console.log("Destroyed the session");
}

// The error itself holds the request, and so the token.
main().catch((error) => {
  console.error(error.root?.Envelope?.Body?.Fault?.faultstring ?? error.message);
  process.exitCode = 1;
});
