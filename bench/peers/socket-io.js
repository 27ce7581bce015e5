// Socket.IO with its Redis adapter: WebSocket only, no compression, and ws's native masking add-on.
// Protocol: the event "s" joins rooms and is acknowledged; "p" publishes, and arrives as "m".
import { createServer } from "node:http";
import { createAdapter } from "@socket.io/redis-adapter";
import { Redis } from "ioredis";
import { Server } from "socket.io";

const pub = new Redis(Number(process.env.REDIS_PORT), "127.0.0.1");
const http = createServer();
const io = new Server(http, {
  adapter: createAdapter(pub, pub.duplicate()),
  transports: ["websocket"],
  perMessageDeflate: false,
  serveClient: false,
});

// Socket.IO's tuning guide: keeping the upgrade request costs memory per connection.
io.engine.on("connection", (connection) => {
  connection.request = null;
});

io.on("connection", (socket) => {
  socket.on("s", (/** @type {string[]} */ rooms, /** @type {() => void} */ done) => {
    socket.join(rooms);
    done();
  });
  socket.on("p", (/** @type {string} */ room, /** @type {unknown} */ data) => {
    io.to(room).emit("m", room, data);
  });
});

http.listen({ host: "127.0.0.1", port: Number(process.env.PORT), backlog: 4096 });
