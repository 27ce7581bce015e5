# A test posts every example, in this order, to a running node and checks the replies against the schemas.
openapi: 3.1.0
info:
  title: ringway HTTP API
  version: 0.1.0
  description: >-
    Served on each node's internal listener. A method that fails answers with status 200 and `error`.
    A missing or wrong key gets status 401, a body that is not JSON 400, and one over 16 MiB 413.
  license: { name: MIT, identifier: MIT }
servers:
  - url: http://127.0.0.1:9000
security:
  - apiKey: []

paths:
  /api:
    get:
      operationId: methods
      summary: List the methods that this node has
      responses:
        "200":
          description: The methods' names
          content:
            application/json:
              schema:
                type: object
                properties:
                  methods: { type: array, items: { type: string } }

  /api/publish:
    post:
      operationId: publish
      summary: Publish to a channel
      requestBody:
        content:
          application/json:
            example: { channel: "log:news", data: { text: hello }, tags: { lang: en }, idempotency_key: a1 }
            schema:
              type: object
              required: [channel]
              properties:
                channel: { $ref: "#/components/schemas/Channel" }
                data: { description: Any JSON value. Either this or b64data is needed }
                b64data: { type: string, description: The payload in base64 }
                tags: { $ref: "#/components/schemas/Tags" }
                skip_history: { type: boolean }
                idempotency_key: { type: string, maxLength: 255 }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result: { $ref: "#/components/schemas/Position" }

  /api/broadcast:
    post:
      operationId: broadcast
      summary: Publish the same data to several channels
      requestBody:
        content:
          application/json:
            example: { channels: ["log:news", news, "unknown:news"], data: 1 }
            schema:
              type: object
              required: [channels]
              properties:
                channels: { type: array, minItems: 1, maxItems: 100000, items: { $ref: "#/components/schemas/Channel" } }
                data: { description: Any JSON value. Either this or b64data is needed }
                b64data: { type: string, description: The payload in base64 }
                tags: { $ref: "#/components/schemas/Tags" }
                skip_history: { type: boolean }
                idempotency_key: { type: string, maxLength: 255 }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [responses]
                    properties:
                      responses: { type: array, items: { $ref: "#/components/schemas/Published" } }

  /api/batch:
    post:
      operationId: batch
      summary: Call several methods
      requestBody:
        content:
          application/json:
            example: { commands: [{ publish: { channel: news, data: 1 } }, { info: {} }] }
            schema:
              type: object
              required: [commands]
              properties:
                commands: { type: array, maxItems: 10000, items: { $ref: "#/components/schemas/Named" } }
                parallel: { type: boolean, description: Start each command without waiting for the one before }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  replies: { type: array, items: { $ref: "#/components/schemas/Named" } }

  /api/subscribe:
    post:
      operationId: subscribe
      summary: Subscribe a user's connections to a channel
      requestBody:
        content:
          application/json:
            example: { user: alice, channel: "hall:main", override: { presence: { value: false } } }
            schema:
              type: object
              required: [user, channel]
              properties:
                user: { $ref: "#/components/schemas/User" }
                channel: { $ref: "#/components/schemas/Channel" }
                client: { type: string, description: Only the connection with this client ID }
                info: { description: JSON that others see as chan_info }
                b64info: { type: string }
                data: { description: JSON that the subscriber receives }
                b64data: { type: string }
                expire_at: { type: integer, description: Unix seconds }
                recover_since: { $ref: "#/components/schemas/Position" }
                override: { $ref: "#/components/schemas/Override" }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/unsubscribe:
    post:
      operationId: unsubscribe
      summary: Unsubscribe a user's connections from a channel, or with no channel from all
      requestBody:
        content:
          application/json:
            example: { user: alice, channel: "hall:main" }
            schema:
              type: object
              required: [user]
              properties:
                user: { $ref: "#/components/schemas/User" }
                channel: { $ref: "#/components/schemas/Channel" }
                client: { type: string, description: Only the connection with this client ID }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/disconnect:
    post:
      operationId: disconnect
      summary: Close a user's connections
      requestBody:
        content:
          application/json:
            example: { user: alice, disconnect: { code: 4501, reason: banned } }
            schema:
              type: object
              required: [user]
              properties:
                user: { $ref: "#/components/schemas/User" }
                client: { type: string, description: Only the connection with this client ID }
                whitelist: { type: array, items: { type: string }, description: Client IDs to spare }
                disconnect: { $ref: "#/components/schemas/Close" }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/presence:
    post:
      operationId: presence
      summary: List who is in a channel, by client ID
      requestBody:
        content:
          application/json:
            example: { channel: "hall:main" }
            schema:
              type: object
              required: [channel]
              properties:
                channel: { $ref: "#/components/schemas/Channel" }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [presence]
                    properties:
                      presence: { type: object, additionalProperties: { $ref: "#/components/schemas/ClientInfo" } }

  /api/presence_stats:
    post:
      operationId: presence_stats
      summary: Count who is in a channel
      requestBody:
        content:
          application/json:
            example: { channel: "hall:main" }
            schema:
              type: object
              required: [channel]
              properties:
                channel: { $ref: "#/components/schemas/Channel" }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [num_clients, num_users]
                    properties:
                      num_clients: { type: integer }
                      num_users: { type: integer }

  /api/history:
    post:
      operationId: history
      summary: Read a channel's history
      requestBody:
        content:
          application/json:
            example: { channel: "log:news", limit: 10 }
            schema:
              type: object
              required: [channel]
              properties:
                channel: { $ref: "#/components/schemas/Channel" }
                limit: { type: integer, description: 0 gives only the position and -1 everything }
                since: { $ref: "#/components/schemas/Position" }
                reverse: { type: boolean, description: Newest first }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [publications, epoch, offset]
                    properties:
                      publications: { type: array, items: { $ref: "#/components/schemas/Publication" } }
                      epoch: { type: string }
                      offset: { type: integer, description: The top of the stream }

  /api/history_remove:
    post:
      operationId: history_remove
      summary: Empty a channel's history, keeping its position
      requestBody:
        content:
          application/json:
            example: { channel: "log:news" }
            schema:
              type: object
              required: [channel]
              properties:
                channel: { $ref: "#/components/schemas/Channel" }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/info:
    post:
      operationId: info
      summary: List the nodes
      requestBody:
        content:
          application/json:
            example: {}
            schema:
              type: object
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [nodes]
                    properties:
                      nodes: { type: array, items: { $ref: "#/components/schemas/Node" } }

  /api/friends.add:
    post:
      operationId: friends_add
      summary: Make two users friends
      requestBody:
        content:
          application/json:
            example: { user: alice, friend: bob }
            schema:
              type: object
              required: [user, friend]
              properties:
                user: { $ref: "#/components/schemas/User" }
                friend: { $ref: "#/components/schemas/User" }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/friends.remove:
    post:
      operationId: friends_remove
      summary: End a friendship
      requestBody:
        content:
          application/json:
            example: { user: alice, friend: bob }
            schema:
              type: object
              required: [user, friend]
              properties:
                user: { $ref: "#/components/schemas/User" }
                friend: { $ref: "#/components/schemas/User" }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/friends.set:
    post:
      operationId: friends_set
      summary: Replace a user's friends
      requestBody:
        content:
          application/json:
            example: { user: alice, friends: [bob, carol] }
            schema:
              type: object
              required: [user, friends]
              properties:
                user: { $ref: "#/components/schemas/User" }
                friends: { type: array, maxItems: 50000, items: { $ref: "#/components/schemas/User" } }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/friends.list:
    post:
      operationId: friends_list
      summary: List a user's friends
      requestBody:
        content:
          application/json:
            example: { user: bob }
            schema:
              type: object
              required: [user]
              properties:
                user: { $ref: "#/components/schemas/User" }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [friends]
                    properties:
                      friends: { type: array, items: { type: string } }

  /api/users.set:
    post:
      operationId: users_set
      summary: Set a user's profile
      requestBody:
        content:
          application/json:
            example: { user: alice, profile: { name: Alice } }
            schema:
              type: object
              required: [user, profile]
              properties:
                user: { $ref: "#/components/schemas/User" }
                profile: { description: Up to 8 KiB of JSON. null removes it }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/users.export:
    post:
      operationId: users_export
      summary: Get everything that is held on a user
      requestBody:
        content:
          application/json:
            example: { user: alice }
            schema:
              type: object
              required: [user]
              properties:
                user: { $ref: "#/components/schemas/User" }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result: { $ref: "#/components/schemas/Export" }

  /api/users.erase:
    post:
      operationId: users_erase
      summary: Delete everything that is held on a user
      requestBody:
        content:
          application/json:
            example: { user: carol }
            schema:
              type: object
              required: [user]
              properties:
                user: { $ref: "#/components/schemas/User" }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/rooms.create:
    post:
      operationId: rooms_create
      summary: Create a room
      requestBody:
        content:
          application/json:
            example: { room: team, members: [alice, bob] }
            schema:
              type: object
              required: [room, members]
              properties:
                room: { type: string }
                members: { type: array, items: { $ref: "#/components/schemas/User" } }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/rooms.add:
    post:
      operationId: rooms_add
      summary: Add a member
      requestBody:
        content:
          application/json:
            example: { room: team, user: dave, history: true }
            schema:
              type: object
              required: [room, user]
              properties:
                room: { type: string }
                user: { $ref: "#/components/schemas/User" }
                history: { type: boolean, description: They may see the earlier messages }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/rooms.send:
    post:
      operationId: rooms_send
      summary: Send a message to a room
      requestBody:
        content:
          application/json:
            example: { room: team, user: alice, data: { text: hello }, key: m1 }
            schema:
              type: object
              required: [room, data]
              properties:
                room: { type: string }
                data: { description: Any JSON value }
                user: { $ref: "#/components/schemas/User" }
                key: { type: string, description: A repeat with the same key gives the first ID and sends nothing }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [id]
                    properties:
                      id: { type: integer }

  /api/rooms.messages:
    post:
      operationId: rooms_messages
      summary: Read a page of a room's messages
      requestBody:
        content:
          application/json:
            example: { room: team, limit: 50 }
            schema:
              type: object
              required: [room]
              properties:
                room: { type: string }
                after: { type: integer }
                before: { type: integer }
                limit: { type: integer }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [messages]
                    properties:
                      messages: { type: array, items: { $ref: "#/components/schemas/RoomMessage" } }
                      more: { type: boolean }

  /api/rooms.cursors:
    post:
      operationId: rooms_cursors
      summary: Get how far each member has read
      requestBody:
        content:
          application/json:
            example: { room: team }
            schema:
              type: object
              required: [room]
              properties:
                room: { type: string }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [cursors]
                    properties:
                      cursors: { type: object, additionalProperties: { type: integer } }

  /api/rooms.list:
    post:
      operationId: rooms_list
      summary: List a user's rooms
      requestBody:
        content:
          application/json:
            example: { user: bob }
            schema:
              type: object
              required: [user]
              properties:
                user: { $ref: "#/components/schemas/User" }
                after: { type: string, description: The previous page's next }
                limit: { type: integer }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [rooms]
                    properties:
                      rooms: { type: array, items: { $ref: "#/components/schemas/RoomSummary" } }
                      next: { type: string }

  /api/rooms.delete:
    post:
      operationId: rooms_delete
      summary: Delete a message
      requestBody:
        content:
          application/json:
            example: { room: team, id: 1 }
            schema:
              type: object
              required: [room, id]
              properties:
                room: { type: string }
                id: { type: integer }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/rooms.remove:
    post:
      operationId: rooms_remove
      summary: Remove a member
      requestBody:
        content:
          application/json:
            example: { room: team, user: dave }
            schema:
              type: object
              required: [room, user]
              properties:
                room: { type: string }
                user: { $ref: "#/components/schemas/User" }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/rooms.destroy:
    post:
      operationId: rooms_destroy
      summary: Delete a room and its messages
      requestBody:
        content:
          application/json:
            example: { room: team }
            schema:
              type: object
              required: [room]
              properties:
                room: { type: string }
      responses:
        "200": { $ref: "#/components/responses/Done" }

  /api/nearby.history:
    post:
      operationId: nearby_history
      summary: Read a user's past locations
      requestBody:
        content:
          application/json:
            example: { user: alice, from: 0, limit: 100 }
            schema:
              type: object
              required: [user]
              properties:
                user: { $ref: "#/components/schemas/User" }
                from: { type: integer, description: Unix milliseconds. Inclusive }
                to: { type: integer, description: Unix milliseconds. Inclusive }
                limit: { type: integer, minimum: 1, maximum: 10000, default: 1000 }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [locations]
                    properties:
                      locations: { type: array, items: { $ref: "#/components/schemas/Location" } }
                      next: { type: integer, description: The next page's from }

  /api/presence.get:
    post:
      operationId: presence_get
      summary: Get whether users are online
      requestBody:
        content:
          application/json:
            example: { users: [alice, bob] }
            schema:
              type: object
              properties:
                users: { type: array, items: { $ref: "#/components/schemas/User" } }
      responses:
        "200":
          description: The result, or an error
          content:
            application/json:
              schema:
                type: object
                properties:
                  error: { $ref: "#/components/schemas/Error" }
                  result:
                    type: object
                    required: [users, degraded]
                    properties:
                      users: { type: object, additionalProperties: { $ref: "#/components/schemas/OnlineStatus" } }
                      degraded: { type: boolean, description: The store did not answer in time }

components:
  securitySchemes:
    apiKey: { type: apiKey, in: header, name: X-API-Key }

  responses:
    Done:
      description: An empty result, or an error
      content:
        application/json:
          schema:
            type: object
            properties:
              error: { $ref: "#/components/schemas/Error" }
              result: { type: object }

  schemas:
    Channel: { type: string, minLength: 1, maxLength: 255 }
    User: { type: string, minLength: 1, maxLength: 255 }
    Tags: { type: object, additionalProperties: { type: string } }
    Named:
      description: A method's parameters or result under the method's name, or an Error under `error`
      type: object
      minProperties: 1
      maxProperties: 1
      additionalProperties: true
    Export:
      description: Each feature adds a key of its own
      type: object
      required: [user, profile, friends]
      additionalProperties: true
    Error:
      type: object
      required: [code, message]
      properties:
        code: { type: integer }
        message: { type: string }
        temporary: { type: boolean, description: Worth a retry }
    Position:
      type: object
      properties:
        offset: { type: integer }
        epoch: { type: string }
    Published:
      type: object
      properties:
        result: { $ref: "#/components/schemas/Position" }
        error: { $ref: "#/components/schemas/Error" }
    Close:
      type: object
      properties:
        code: { type: integer, minimum: 3000, maximum: 4999, default: 3503 }
        reason: { type: string, maxLength: 123 }
    Flag:
      type: object
      properties:
        value: { type: boolean }
    Override:
      type: object
      properties:
        presence: { $ref: "#/components/schemas/Flag" }
        join_leave: { $ref: "#/components/schemas/Flag" }
    ClientInfo:
      type: object
      required: [user, client]
      properties:
        user: { type: string }
        client: { type: string }
        conn_info: {}
        chan_info: {}
    Publication:
      type: object
      required: [offset]
      properties:
        offset: { type: integer }
        data: {}
        b64data: { type: string, description: In place of data in a binary namespace }
        info: { $ref: "#/components/schemas/ClientInfo" }
        tags: { $ref: "#/components/schemas/Tags" }
    Node:
      type: object
      required: [uid, name, version, num_clients, num_users, num_channels, num_subs, uptime]
      properties:
        uid: { type: string }
        name: { type: string }
        version: { type: string }
        num_clients: { type: integer }
        num_users: { type: integer }
        num_channels: { type: integer }
        num_subs: { type: integer }
        uptime: { type: integer, description: Seconds }
    RoomMessage:
      type: object
      required: [id, user, data, sent_at]
      properties:
        id: { type: integer }
        user: { type: string, description: Empty if the backend sent it as nobody }
        data: {}
        sent_at: { type: integer, description: Unix milliseconds }
        unread: { type: integer, description: How many members have not read it }
    RoomSummary:
      type: object
      required: [room, members, unread]
      properties:
        room: { type: string }
        members: { type: integer }
        unread: { type: integer }
        last_message: { oneOf: [{ $ref: "#/components/schemas/RoomMessage" }, { type: "null" }] }
    Location:
      type: object
      required: [lat, lon, updated_at]
      properties:
        lat: { type: number }
        lon: { type: number }
        updated_at: { type: integer, description: Unix milliseconds }
    OnlineStatus:
      type: object
      required: [online]
      properties:
        online: { type: boolean }
        last_seen: { type: [integer, "null"], description: Unix milliseconds }
        hidden: { type: boolean }
