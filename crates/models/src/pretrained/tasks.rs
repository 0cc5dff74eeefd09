//! What a checkpoint's head is for, and how the heads on an encoder's tokens are loaded.

use tinsmith_layers::Activation;
use tinsmith_layers::tensor::Result;

use super::Pretrained;
use super::architectures::Loadable;
use super::names::Names;
use crate::{QuestionAnswerer, TokenClassifier};

/// What the head of a text encoder's checkpoint was trained for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TextTask {
    /// Labels or numbers for a whole text: a [`BertClassifier`](crate::BertClassifier).
    SequenceClassification,
    /// A label for each token: a [`TokenClassifier`].
    TokenClassification,
    /// The span of a context that answers a question: a [`QuestionAnswerer`].
    QuestionAnswering,
}

/// What a classifier's logits mean, and so which loss trains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProblemType {
    /// Exactly one label holds: a softmax, and its cross-entropy.
    SingleLabel,
    /// Any number of labels may hold: a sigmoid for each, and the binary cross-entropy.
    MultiLabel,
    /// Each logit is a number to predict, with the mean squared error.
    Regression,
}

impl ProblemType {
    /// As `config.json` names them.
    pub(super) const NAMES: [(&str, Self); 3] = [
        ("single_label_classification", Self::SingleLabel),
        ("multi_label_classification", Self::MultiLabel),
        ("regression", Self::Regression),
    ];
}

impl Pretrained {
    /// Says what a classifier is to be trained for. It is saved with the model.
    #[must_use]
    pub fn with_problem_type(self, problem_type: ProblemType) -> Self {
        Self { new_problem_type: Some(problem_type), ..self }
    }

    /// What a classifier's logits mean. If neither the caller nor the checkpoint says, or the labels are new, one logit
    /// is a regression and several are the choice of one label.
    pub fn problem_type(&self) -> ProblemType {
        let usual = if self.labels().len() > 1 { ProblemType::SingleLabel } else { ProblemType::Regression };
        self.new_problem_type.or(self.options.problem_type.filter(|_| self.new_labels.is_none())).unwrap_or(usual)
    }

    /// What turns a classifier's logits into scores, by its [problem type](Self::problem_type).
    pub fn score_activation(&self) -> Activation {
        match self.problem_type() {
            ProblemType::SingleLabel => Activation::Softmax,
            ProblemType::MultiLabel => Activation::Sigmoid,
            ProblemType::Regression => Activation::Linear,
        }
    }

    /// What its head is for, by the class that `transformers` saved. A plain or only pretrained encoder has no task.
    pub fn text_task(&self) -> Option<TextTask> {
        match self.options.class.as_ref()?.rsplit_once("For")?.1 {
            "SequenceClassification" => Some(TextTask::SequenceClassification),
            "TokenClassification" => Some(TextTask::TokenClassification),
            "QuestionAnswering" => Some(TextTask::QuestionAnswering),
            _ => None,
        }
    }
}

impl Loadable for TokenClassifier {
    const CLASSIFIES: bool = true;

    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        Self::new(&source.transformer()?, source.labels())
    }

    fn names(&self) -> Names {
        self.encoder().names().with_head("ForTokenClassification", &[("head", &["classifier"])])
    }

    fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        self.encoder().unseen_settings()
    }
}

impl Loadable for QuestionAnswerer {
    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        Self::new(&source.transformer()?)
    }

    fn names(&self) -> Names {
        self.encoder().names().with_head("ForQuestionAnswering", &[("head", &["qa_outputs"])])
    }

    fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        self.encoder().unseen_settings()
    }
}
