//! What a checkpoint's head is for, and how the heads on an encoder's tokens are loaded.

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

impl Pretrained {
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
