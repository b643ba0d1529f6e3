#!/usr/bin/env bash
# Makes the fixtures of a new stored format, with the `fedra` on PATH: make.sh format-N
# A folder that has been released is never made again. Its rows are invented, and its keys protect nothing.
set -euo pipefail
cd "$(dirname "$0")" && mkdir "$1" && cd "$1"
sites="east north west"

shift_by=0
for site in $sites; do
    shift_by=$((shift_by + 7))
    seq 60 | awk -v s=$shift_by 'BEGIN { print "age,smoker,ill" }
        { age = 20 + ($1 * 37 + s) % 60; smokes = $1 % 3 == 0; print age "," (smokes ? "yes" : "no") "," (age + 15 * smokes + $1 * 13 % 20 > 62) }' > $site.csv
done
cat > plain.toml <<'END'
data = { label = "ill", positive = [1], negative = [0], features = ["age", "smoker"] }
training = { rounds = 3, batch_size = 16 }
simulation.sites = { east = "east.csv", north = "north.csv", west = "west.csv" }
END
cat > job.toml <<'END'
training = { rounds = 3, batch_size = 16 }
secure_aggregation.enabled = true
privacy = { unit = "record", epsilon = 2 }

[data]
label = "ill"
positive = [1]
negative = [0]
features = ["age", "smoker"]
ranges.age = [20, 80]
levels.smoker = ["no", "yes"]
END

interrupt_after_round_2() {
    until [ -s "$1/rounds.jsonl" ] && [ "$(wc -l < "$1/rounds.jsonl")" -ge 2 ]; do sleep 0.01; done
    kill $(jobs -p)
    wait
}
deploy() {
    fedra serve job.toml --home home --listen 127.0.0.1:7443 --out "$@" &
    for site in $sites; do fedra join "$(cat $site.invitation)" --home $site --data $site.csv --out "$1-$site" & done
}

fedra simulate plain.toml --baselines --out simulated
fedra simulate plain.toml --set training.rounds=300 --out interrupted &
interrupt_after_round_2 interrupted

for site in $sites south; do fedra invite $site --home home --url https://127.0.0.1:7443 > $site.invitation; done
fedra revoke south --home home
mkdir east && echo "max_epsilon = 5" > east/policy.toml
deploy served
wait
deploy run --set training.rounds=30
interrupt_after_round_2 run

for run in simulated served; do fedra predict $run --data east.csv > $run.csv; done
sed -i "s#$PWD#..#" simulated/job.toml interrupted/job.toml home/status.json
rm -r ./*.invitation ./*/report.html served-north served-west
