// An OPC UA server, given the folder of node-opcua and a port.
// Each line of input, [values, status], changes its one node.
const readline = require("node:readline");
const ua = require(process.argv[2]);

async function serve(port) {
  const certificates = (rootFolder) =>
    new ua.OPCUACertificateManager({ rootFolder, automaticallyAcceptUnknownCertificate: true });
  const server = new ua.OPCUAServer({
    port,
    host: "127.0.0.1",
    serverCapabilities: { minSupportedSampleRate: 0 }, // or it merges the changes of 100 ms
    hostname: "127.0.0.1",
    serverCertificateManager: certificates("server"),
    userCertificateManager: certificates("users"),
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const bore = space.getOwnNamespace().addVariable({
    organizedBy: space.rootFolder.objects,
    nodeId: "s=bore",
    browseName: "bore",
    dataType: "Double",
    minimumSamplingInterval: 0,
  });
  const set = (value, status) => {
    const time = new Date(Date.UTC(2026, 0, 1) + 1000 * value);
    bore.setValueFromSource({ dataType: "Double", value }, ua.StatusCodes[status], time);
  };
  set(0, "Good");
  await server.start();
  console.log("ready");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [values, status] = JSON.parse(line);
    for (const value of values) set(value, status);
  }
  process.exit();
}

serve(Number(process.argv[3]));
