#!/usr/bin/env bash
# Makes runs that stopped halfway through each kind of lasting state, with the `fedra` on PATH:
#   make-halfway.sh format-N-halfway
# A folder that has been released is never made again. Its rows are invented, and its keys protect nothing.
set -euo pipefail
cd "$(dirname "$0")" && mkdir "$1" && cd "$1"
sites="east north west"
for site in $sites; do cp ../format-1/$site.csv .; done

# Many small steps make a round long enough to interrupt.
job() {
    cat > "$1.toml" <<END
$2
data.label = "ill"
data.positive = [1]
data.negative = [0]
data.features = ["age", "smoker"]
data.ranges.age = [20, 80]
data.levels.smoker = ["no", "yes"]
model.kind = "mlp"
training.rounds = 8
training.batch_size = 16
training.epochs = ${3:-2000}
training.learning_rate = 0.0001
simulation.sites = { east = "east.csv", north = "north.csv", west = "west.csv" }
END
}
job scaffold 'training.algorithm = "scaffold"'
job adam 'aggregation = { optimizer = "adam", learning_rate = 0.02 }'
job feedback 'compression.top_k = 0.05'
job personal 'model.personal = ["2.*"]'
job by-client 'privacy = { unit = "client", epsilon = 8, clip = 0.1 }'
job by-record 'privacy = { unit = "record", epsilon = 2 }' 100

interrupt_halfway() {
    until [ -s "$1/rounds.jsonl" ] && [ "$(wc -l < "$1/rounds.jsonl")" -ge 4 ]; do sleep 0.001; done
    kill $(jobs -p)
    wait
    [ "$(wc -l < "$1/rounds.jsonl")" -lt 7 ]
}

for site in $sites; do fedra invite $site --home home --url https://127.0.0.1:7443 > $site.invitation; done
for file in *.toml; do
    name=${file%.toml}
    fedra simulate "$file" --out unbroken
    mkdir "$name-unbroken" && mv unbroken/{model.safetensors,summary.json} "$name-unbroken" && rm -r unbroken
    fedra simulate "$file" --threads 1 --out "$name-simulated" &
    interrupt_halfway "$name-simulated"
    fedra serve "$file" --home home --listen 127.0.0.1:7443 --out "$name-served" &
    for site in $sites; do fedra join "$(cat $site.invitation)" --home $site --data $site.csv & done
    interrupt_halfway "$name-served"
done
sed -i "s#$PWD#..#" ./*-simulated/job.toml home/status.json
rm ./*.invitation
