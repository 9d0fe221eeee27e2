// Connects to pm2, and starts the children over its API when a line arrives.
const [library, script, count] = process.argv.slice(2);
const pm2 = require(library);

pm2.connect((error) => {
  if (error) throw error;
  console.log("ready");
  process.stdin.once("data", () => {
    const apps = Array.from({ length: Number(count) }, (_, n) => ({ name: `child-${n}`, script, interpreter: "none" }));
    pm2.start(apps, (failure) => process.exit(failure ? 1 : 0));
  });
});
