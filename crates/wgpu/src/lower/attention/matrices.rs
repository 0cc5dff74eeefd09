//! The tiled kernels for halves, on cooperative matrices: see `attention_matrices.wgsl`.

use tinsmith_graph::kernel::View;
use tinsmith_shaders as shaders;
use tinsmith_shaders::fill;

use super::frame::{frame, in_pieces, unroll};
use super::{Pass, Problem};
use crate::lower::{Lowered, Target};
use crate::matrices::Matrices;
use crate::tuning::AttentionShare;

/// A subgroup's registers could not hold a deeper head.
const MOST_DEPTH: usize = 128;

/// A row of the tuning table, as an adapter's matrices and a head's depth make it.
#[derive(Clone, Copy)]
pub(super) struct Fitted {
    share: AttentionShare,
    matrices: Matrices,
    depth: usize,
}

impl Fitted {
    /// `None` unless the operands are halves, and the adapter has matrices and room for them.
    pub fn choose(target: &Target, problem: Problem<'_>, pass: Pass) -> Option<Self> {
        let depth = problem.sizes.depth.max(problem.sizes.value_depth).next_multiple_of(16);
        let suits = target.staged(problem.inputs[0].dtype).is_narrow() && depth <= MOST_DEPTH;
        let matrices =
            suits.then(|| target.matrices(problem.inputs[0].dtype))?.filter(|units| units.size <= units.subgroup)?;
        let mut all = target.tuning.attention_shares[pass as usize].iter().map(|&share| {
            let lines = share.lines.clamp(matrices.size, matrices.subgroup);
            Self { share: AttentionShare { lines, ..share }, matrices, depth }
        });
        all.find(|fitted| fitted.threads() <= target.max_threads && fitted.workgroup_bytes() <= target.workgroup_bytes)
    }

    fn threads(&self) -> usize {
        self.share.rows / self.share.lines * self.matrices.subgroup
    }

    fn workgroup_bytes(&self) -> usize {
        let AttentionShare { rows, others, .. } = self.share;
        2 * rows.max(2 * others) * (self.depth + 8) + (4 + 2) * rows * (others + 8) + 12 * others + 16
    }

    pub fn lower(self, lowered: &mut Lowered<'_>, problem: Problem<'_>, pass: Pass, outputs: &[View]) {
        let Self {
            share: share @ AttentionShare { rows, lines, others },
            matrices: Matrices { size, subgroup },
            depth,
        } = self;
        let (own, sums, kernel): (&[_], &[_], _) = match pass {
            Pass::Forward => (&["query"], &["result"], shaders::ATTENTION_MATRICES_FORWARD),
            Pass::Queries => (&["query", "gradient"], &["result"], shaders::ATTENTION_MATRICES_QUERIES),
            Pass::Keys => (&["key", "value"], &["keys", "values"], shaders::ATTENTION_MATRICES_KEYS),
        };
        let mut shader = lowered.shader();
        shader.threads = self.threads();
        shader.use_matrices();
        let mut functions: String =
            pass.operands(problem).map(|(name, view)| in_pieces(&mut shader, name, view)).collect();
        functions += &pass.results(&mut shader, problem, outputs);

        // Metal loads matrices only from scalars; NVIDIA's compiler is slow to store those.
        let (group, entry, part) = if lowered.target.vulkan { (4, "vec4<f16>", "") } else { (1, "f16", "[$g]") };
        let mut template = frame(&mut shader, problem, &functions) + shaders::ATTENTION_JOB;
        template += match lowered.target.subgroup_barriers {
            true => shaders::ATTENTION_MEET_SUBGROUP,
            false => shaders::ATTENTION_MEET_WORKGROUP,
        };
        template += &fill(
            shaders::ATTENTION_MATRICES,
            &[
                ("size", &size),
                ("width", &subgroup),
                ("lines", &lines),
                ("others", &others),
                ("depth", &depth),
                ("group", &group),
                ("entry", &entry),
                ("part", &part),
            ],
        );
        template.extend(own.iter().map(|name| fill(shaders::ATTENTION_MATRICES_OWN, &[("operand", name)])));
        template.extend(sums.iter().map(|name| fill(shaders::ATTENTION_MATRICES_SUMS, &[("result", name)])));
        let (sharers, pieces) = (subgroup / lines, |tokens: usize| (tokens * depth / 8).div_ceil(self.threads()));
        let counters = [
            ('k', depth / size),
            ('j', others / size),
            ('d', depth / size),
            ('i', lines / size),
            ('o', pieces(rows)),
            ('t', pieces(others)),
            ('q', others / sharers / 4),
            ('r', (size * size / 4).div_ceil(subgroup)),
            ('s', sharers.ilog2() as usize),
            ('g', 4 / group),
            ('c', 3),
        ];
        let template = unroll(&(template + kernel), &counters);

        let [owned, heads, walked] = pass.walk(&problem.sizes);
        let groups = problem.sizes.batch * heads * owned.div_ceil(rows);
        let each_pair = 2 * depth * (own.len() + sums.len());
        let work = (groups * rows).saturating_mul(walked.next_multiple_of(others)).saturating_mul(each_pair);
        let batch = shader.param(problem.sizes.batch);
        let name = format!("attention.{pass}.matrices.{share}");
        shader.kernel(&name, groups, work, &template, &[("sharers", &"1u"), ("batch", &batch)]);
        lowered.push(shader);
    }
}
