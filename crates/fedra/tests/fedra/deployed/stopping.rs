//! Early stopping among real sites.

use super::*;
use crate::harness::assert_near;

#[test]
fn each_site_gets_the_personal_model_that_was_scored_in_the_kept_round() {
    let consortium = Consortium::of_hospitals();
    let desk = &consortium.desk;
    let job = "--set secure_aggregation= --set model={kind=mlp,hidden=[16]} --set training.learning_rate=0.3 \
               --set training.rounds=200 --set evaluation={per_site=true,early_stopping={metric=loss,patience=4}}";
    for (run, personal) in [("layer", "model.personal=['0.*']"), ("tuned", "training.finetune_epochs=1")] {
        consortium.complete(run, &format!("{job} --set {personal}"));
        let longer =
            format!("{job} --set {personal} --set evaluation.early_stopping.patience=5 --extend {run}");
        consortium.complete(&format!("{run}-longer"), &longer);
    }
    for run in ["layer", "layer-longer", "tuned", "tuned-longer"] {
        let summary = desk.json(&format!("{run}/summary.json"));
        assert!(number(&summary["kept_round"]) < number(&summary["rounds"]));
        for site in HOSPITALS {
            let own = &desk.json(&format!("{run}-{site}/summary.json"))["own_metrics"];
            assert_near(number(&own["loss"]), number(&summary["sites"][site]["metrics"]["loss"]), 1e-6);
        }
    }
}
