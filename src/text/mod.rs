//! Text as people have it: reading, vocabularies, corpora, batches, word vectors, BLEU and chrF.
//!
//! ```
//! use packrnn::text::{CorpusBuilder, TextReader, VocabularyConfig};
//!
//! let mut builder = CorpusBuilder::learning(VocabularyConfig::default());
//! builder.read(TextReader::new("a  cat\r\na dog".as_bytes(), "an example")?)?;
//! let corpus = builder.finish()?;
//! let lines: Vec<_> = corpus.lines().map(|line| corpus.vocabulary().decode(line)).collect::<Result<_, _>>()?;
//! assert_eq!(lines, ["a cat", "a dog"]);
//! # Ok::<(), packrnn::Error>(())
//! ```

mod batching;
mod bleu;
mod chrf;
mod corpus;
mod decoding;
mod foreign;
mod ids;
mod learner;
mod limits;
mod ngrams;
mod reader;
mod spelling;
#[cfg_attr(not(feature = "tokenizers"), path = "no_subwords.rs")]
mod subwords;
mod tokenize;
mod vector_files;
mod vectors;
mod vocabulary;

pub use batching::Batching;
pub use bleu::Bleu;
pub use chrf::Chrf;
pub use corpus::{Corpus, CorpusBuilder, ParallelCorpus};
pub(crate) use limits::MAX_VOCABULARY;
pub use reader::TextReader;
pub(crate) use spelling::Spelling;
pub use tokenize::Tokenize;
pub use vectors::WordVectors;
pub use vocabulary::{Unit, Vocabulary, VocabularyConfig};
