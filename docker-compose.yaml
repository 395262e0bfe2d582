# Airflow on Celery with an S3 store. First run `python3 deploy/make_secrets.py`; see docs/deploying.md.
name: prep-ops

x-health: &health
  interval: 20s
  timeout: 30s
  retries: 5
  start_period: 60s

x-airflow: &airflow
  image: prep-ops:0.3.0
  pull_policy: never  # `init` alone builds it. Several services that build one tag can collide.
  restart: unless-stopped
  environment:
    AIRFLOW_HOME: /opt/airflow
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__DAGS_FOLDER: /opt/prep-ops/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run python3 deploy/make_secrets.py}
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/prep-ops/login/passwords.json
    AIRFLOW__API__HOST: 0.0.0.0
    AIRFLOW__API__PORT: "8080"
    AIRFLOW__API__BASE_URL: http://127.0.0.1:${AIRFLOW_PORT:-8080}
    AIRFLOW__API__SECRET_KEY: ${API_SECRET_KEY:?run python3 deploy/make_secrets.py}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run python3 deploy/make_secrets.py}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD}@postgres:5432/airflow
    AIRFLOW__CELERY__RESULT_BACKEND: db+postgresql+psycopg2://airflow:${POSTGRES_PASSWORD}@postgres:5432/airflow
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD}@redis:6379/0
    AIRFLOW__CELERY__WORKER_CONCURRENCY: ${WORKER_TASKS:-4}
    AIRFLOW__LOGGING__BASE_LOG_FOLDER: /opt/prep-ops/logs
    AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: "120"  # How long a dead worker goes unnoticed.
    AIRFLOW_CONN_CORPORA: >-
      {"conn_type": "aws", "login": "${S3_ACCESS_KEY}", "password": "${S3_SECRET_KEY}",
       "extra": {"endpoint_url": "http://seaweedfs:8333", "region_name": "us-east-1"}}
    AWS_EC2_METADATA_DISABLED: "true"
    PREP_OPS_STORE: s3://corpora
    PREP_OPS_AWS_CONN_ID: corpora
    PREP_OPS_SCRATCH: /opt/airflow/scratch
    PREP_OPS_CACHE: /opt/airflow/cache
    ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run python3 deploy/make_secrets.py}
    HF_TOKEN: ${HF_TOKEN:-}
    DUMB_INIT_SETSID: "0"  # Lets a worker finish its tasks when it is stopped.
  volumes:
    - ./dags:/opt/prep-ops/dags:ro
    - ./deploy:/opt/prep-ops/deploy:ro
    - logs:/opt/prep-ops/logs
    - login:/opt/prep-ops/login
  depends_on:
    init: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:16.4
    restart: unless-stopped
    command: [postgres, -p, "5432", -h, 0.0.0.0]
    environment:
      POSTGRES_USER: airflow
      POSTGRES_DB: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run python3 deploy/make_secrets.py}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, airflow]

  redis:
    image: redis:7.2.5
    restart: unless-stopped
    command: [redis-server, --port, "6379", --bind, 0.0.0.0, --save, "", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run python3 deploy/make_secrets.py}
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [weed]
    # Only the S3 port asks for keys, so the others stay on the container's own loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=4096
      - -volume.max=0
      - -volume.preStopSeconds=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run python3 deploy/make_secrets.py}
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run python3 deploy/make_secrets.py}
    ports: ["127.0.0.1:${S3_PORT:-8333}:8333"]
    volumes: ["seaweedfs:/data"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  init:
    <<: *airflow
    build: .
    pull_policy: build
    restart: "no"
    command: [python, /opt/prep-ops/deploy/initialise.py]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      seaweedfs: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/api/v2/monitor/health"]

  scheduler:
    <<: *airflow
    # Airflow fails a task that stays queued for long, so it must queue no more than the workers can run.
    command:
      - bash
      - -c
      - AIRFLOW__CORE__PARALLELISM=$$((${WORKERS:-2} * ${WORKER_TASKS:-4})) exec airflow scheduler --skip-serve-logs
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, TriggererJob, --local]

  # Workers share nothing but their logs.
  worker:
    <<: *airflow
    # The pid file of a killed worker would stop its container from starting again.
    command:
      - bash
      - -c
      - >-
        rm -f /opt/airflow/airflow-worker.pid &&
        exec airflow celery worker --skip-serve-logs --queues default,network -H "celery@$$HOSTNAME"
    deploy:
      replicas: ${WORKERS:-2}
    stop_grace_period: 15m  # Time to finish its parts. Docker would allow 10 seconds.
    depends_on:
      api-server: {condition: service_healthy}
    healthcheck:
      <<: *health
      test:
        - CMD-SHELL
        - celery --app airflow.providers.celery.executors.celery_executor.app inspect ping -t 10 -d "celery@$$HOSTNAME"

volumes:
  postgres:
  seaweedfs:
  logs:
  login:
