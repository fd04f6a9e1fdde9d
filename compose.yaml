# Two servers on one PostgreSQL. docs/deploying.md says how to start them.
name: turnseal

x-server: &server
  build: .
  command: [serve, --host, 0.0.0.0, --store, "postgresql://turnseal@database/turnseal"]
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    TURNSEAL_API_KEY: ${TURNSEAL_API_KEY:?choose an application key}
    TURNSEAL_UPSTREAM_KEY:
  volumes:
    - keys:/data  # shared, so both servers follow one key file
    - type: bind
      source: ./turnseal.yml
      target: /data/turnseal.yml
      read_only: true
      bind: {create_host_path: false}
  depends_on:
    database: {condition: service_healthy}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 40s  # longer than `server.drain`
  restart: unless-stopped

services:
  one:
    <<: *server
    ports: ["127.0.0.1:8787:8787"]
  two:
    <<: *server
    ports: ["127.0.0.1:8788:8787"]
  database:
    image: postgres:15
    environment:
      POSTGRES_USER: turnseal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which stays closed while the image is still setting the database up.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, turnseal]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  keys:
  database:
