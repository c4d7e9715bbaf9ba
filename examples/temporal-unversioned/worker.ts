// A Temporal worker that stops polling on SIGTERM, and lets its activities finish.
import { NativeConnection, Runtime, Worker } from '@temporalio/worker';

async function main(): Promise<void> {
  // A drain waits for a heartbeat, which by default comes once a minute.
  Runtime.install({ workerHeartbeatInterval: '5s' });
  const worker = await Worker.create({
    connection: await NativeConnection.connect({ address: process.env.TEMPORAL_ADDRESS }),
    namespace: process.env.TEMPORAL_NAMESPACE,
    taskQueue: 'reports',
    activities: { ping: async () => 'pong' }, // Put your activities and workflowsPath here.
    shutdownGraceTime: '1h',
  });
  await worker.run(); // The SDK handles SIGTERM.
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
