# The six toolchains of Aider Polyglot, with the libraries that its exercises name.
FROM debian:trixie

RUN apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      ca-certificates git procps python3 python3-pytest python-is-python3 golang-go cargo nodejs npm \
      g++ make cmake libboost-date-time-dev default-jdk-headless maven \
      librust-anyhow-dev librust-rand-dev librust-time-dev junit5 libassertj-core-java \
    && rm -rf /var/lib/apt/lists/*

# Node and cargo look in every folder above a project, so these serve any working directory.
RUN mkdir /opt/js && cd /opt/js && npm install --no-audit --no-fund jest@29.7.0 babel-jest@29.7.0 \
      @babel/core@7.25.2 @exercism/babel-preset-javascript@0.2.1 core-js@3.37.1 \
    && mv node_modules / && ln -s /node_modules/.bin/jest /usr/local/bin/jest && rm -rf /root/.npm

RUN mkdir /.cargo /opt/jars \
    && printf '[source.crates-io]\nreplace-with = "debian"\n[source.debian]\ndirectory = "%s"\n' \
      /usr/share/cargo/registry >/.cargo/config.toml \
    && for jar in junit-jupiter-api junit-jupiter-engine junit-jupiter-params junit-platform-commons \
      junit-platform-console junit-platform-engine junit-platform-launcher junit-platform-reporting \
      apiguardian-api opentest4j picocli univocity-parsers assertj-core byte-buddy; do \
      cp /usr/share/java/$jar.jar /opt/jars/ || exit; \
    done && find /usr/share/java -name 'open*test*-reporting-*.jar' -exec cp {} /opt/jars/ ';'

# Debian lacks these. Without them, only Java's hangman and rest-api end as errors.
RUN for jar in org.json:json:20190722 io.reactivex.rxjava2:rxjava:2.2.12 \
      org.reactivestreams:reactive-streams:1.0.3; do \
      mvn -q -B dependency:copy -Dartifact=$jar -DoutputDirectory=/opt/jars || break; \
    done; rm -rf /root/.m2
ENV CLASSPATH=/opt/jars/*

# Otherwise each trial would compile Go's standard library.
ENV GOCACHE=/opt/go-cache
RUN go build std && go vet fmt testing && chmod -R a+rwX /opt/go-cache
