# The relay and its Redis. Settings come from .env beside this file: see docs/deploy.md.
name: pombo-push

x-sandbox: &sandbox
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: { core: 0, nofile: 16384 }
  logging: { driver: local }

services:
  relay:
    <<: *sandbox
    build: .
    env_file:
      - { path: .env, required: false }
    # These win over .env, whose values would be meant for the host.
    environment:
      REDIS_URL: redis://redis:6379
      DATA_DIR: /data
      ADMIN_HOST: 0.0.0.0
      ADMIN_PORT: "8000"
      STREAMR_LISTEN: 0.0.0.0:32200
    # Docker's published ports pass the host's firewall by, so these stay on loopback.
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:32200:32200"]
    volumes: ["relay:/data"]
    tmpfs: [/tmp]
    networks: [default, store]
    stop_grace_period: 20s
    depends_on:
      redis: { condition: service_healthy }

  redis:
    <<: *sandbox
    image: redis:8-alpine
    user: redis
    # It has no password, since only the relay is on its network.
    command: [redis-server, /etc/pombo-push/redis.conf, --bind, 0.0.0.0, --protected-mode, "no"]
    volumes: ["redis:/data", "./config/redis.conf:/etc/pombo-push/redis.conf:ro"]
    networks: [store]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      start_period: 150s

networks:
  store: { internal: true }

volumes:
  relay:
  redis:
