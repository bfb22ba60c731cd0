"""What a person or an agent can do to a tree, while its run goes on or afterwards."""

from django.db.models import Q, QuerySet

from search import prompts
from search.engine import asking, budget, control, lifecycle, opening, tree
from search.engine.edit import Actor, Edit, Node
from search.errors import Conflict, Refused
from search.library import bank
from search.models import Branch, BranchState, BranchStatus, Category, Idea, Origin, Run, RunState
from search.prompts.ideas import MAX_IDEA_CHARS
from search.text import storable


def add_idea(
    run: Run,
    text: str,
    *,
    parent: Branch | None = None,
    category: str = "",
    bank_kernel: str = "",
    user: Actor = None,
) -> Idea:
    """The run's model implements it. In a run with no model it waits for a kernel or a bank kernel."""
    with control.steering(run) as edit:
        _make_ready(edit, parent, needs_model=True)
        idea = _own_idea(edit, text, category, parent, user)
        _implement(edit, idea, bank_kernel, user)
    return idea


def attach_bank_kernel(idea: Idea, key: str, *, user: Actor = None) -> Idea:
    """Has the kernel judged if it fits, and the idea implemented again with the kernel in the prompt."""
    if not key:
        raise Refused("Choose a bank kernel.", "bank_kernel")
    with control.steering(idea.run) as edit:
        idea = Idea.objects.get(pk=idea.pk)
        _make_ready(edit, idea, needs_model=True)
        _implement(edit, idea, key, user)
    return idea


def submit_kernel(
    run: Run,
    source: str,
    *,
    parent: Branch | None = None,
    idea: Idea | None = None,
    text: str = "",
    category: str = "",
    user: Actor = None,
) -> Branch:
    """Has a kernel screened and confirmed: as an edit of `parent`, under `idea`, or under a new idea.

    Code that the run has seen is not run again; its branch is returned.
    """
    source = control.checked_kernel(source, "source")
    with control.steering(run) as edit:
        _check_place(edit, idea)
        _make_ready(edit, parent or idea, needs_model=False)
        kernel = tree.store_kernel(edit.settings.target, source)
        if branch := tree.original_of(edit, kernel):
            _have_confirmed(edit, branch)
        else:
            under = parent or idea
            if text.strip() or not under:
                under = idea or _own_idea(edit, text.strip() or "A submitted kernel.", category, parent, user)
            branch = tree.add_branch(edit, under, "", origin=Origin.PERSON, author=user)
            tree.give_kernel(edit, branch, kernel)
    return Branch.objects.get(pk=branch.pk)


def pin(node: Node, pinned: bool = True) -> Run:
    """A pinned kernel seeds every round from now on. Pinning an idea pins its fastest kernel."""
    with control.steering(node.run) as edit:
        branches = _branches_of(node)
        if not pinned:
            for branch in branches.filter(pinned=True):
                edit.update(branch, pinned=False)
        elif fastest := (tree.passing(edit) & branches).first():
            edit.update(fastest, pinned=True)
            if not fastest.confirmed:  # only then can it seed
                _make_ready(edit, fastest, needs_model=False)
                _have_confirmed(edit, fastest)
        else:
            raise Conflict("Only a kernel that passed, and is not pruned, can be pinned.")
    return edit.run


def prune(node: Node, pruned: bool = True) -> Run:
    """Nothing under a pruned node is written, judged, used as a seed or headlined."""
    with control.steering(node.run) as edit:
        ideas, branches = _subtree(node)
        for idea in ideas:
            edit.update(idea, pruned=pruned)
        for branch in branches:
            edit.update(branch, pruned=pruned, pinned=branch.pinned and not pruned)
            if pruned and branch.pk == edit.run.focus_id:
                edit.run.focus = None
        unstarted = (BranchState.WRITING, BranchState.QUEUED, BranchState.SHORTLISTED)
        tree.cancel_branches(
            edit, edit.run.branches.filter(pruned=True, state__in=unstarted), "It was pruned."
        )
        if not pruned or edit.run.best_id in {branch.pk for branch in branches}:
            tree.choose_best(edit)
            _confirm_a_successor(edit)
    return edit.run


def search_on(node: Node, *, rounds: int = 1) -> Run:
    """The next round has this kernel, or this idea's best, as its only seed; later ones follow from it."""
    if rounds < 1:
        raise Refused("Search on for at least one round.", "rounds")
    with control.steering(node.run) as edit:
        run = edit.run
        _make_ready(edit, node, needs_model=True)
        branches = _branches_of(node)
        written = branches.filter(kernel__isnull=False, pruned=False)
        if not (seed := (tree.passing(edit) & written).first() or written.order_by("id").last()):
            raise Conflict("There is no kernel here to search on from. Add an idea instead.")
        run.focus, run.focus_round = seed.duplicate_of or seed, run.round_number + 1
        _have_confirmed(edit, run.focus)
        control.change_settings(edit, rounds=max(edit.settings.rounds, run.round_number + rounds))
        lifecycle.wind_down(edit, "", "")
    return edit.run


def _make_ready(edit: Edit, under: Node | None, *, needs_model: bool) -> None:
    """Lets the run take more work. One that had ended ends again, as before, once that is done."""
    _check_place(edit, under)
    if not edit.run.admission or not edit.run.admission.ok:
        raise Conflict("The operator has not been admitted, so no kernel can be judged.")
    if edit.run.ended:
        control.reopen(edit, needs_model=needs_model and edit.proposer.prompts)
    if not edit.round:
        opening.begin(edit, 0)


def _check_place(edit: Edit, node: Node | None) -> None:
    if node and node.run_id != edit.run.pk:
        raise Refused("That node belongs to another run.", "parent")
    if node and type(node).objects.filter(pk=node.pk, pruned=True).exists():
        raise Conflict("That node is pruned. Restore it first.")


def _own_idea(edit: Edit, text: str, category: str, parent: Branch | None, user: Actor) -> Idea:
    text = storable(text).strip()
    if not 0 < len(text) <= MAX_IDEA_CHARS:
        raise Refused(f"An idea has 1 to {MAX_IDEA_CHARS} characters.", "text")
    if category and category not in Category.values:
        raise Refused(f"The category must be one of {', '.join(Category.values)}.", "category")
    return tree.add_idea(
        edit,
        f"p{edit.run.idea_count + 1}",
        text,
        category=category or prompts.categorise(text),
        parent=Branch.objects.get(pk=parent.pk) if parent else None,
        origin=Origin.PERSON,
        author=user,
    )


def _implement(edit: Edit, idea: Idea, bank_key: str, user: Actor) -> None:
    if bank_key:
        _attach(edit, idea, bank.find(bank_key), user)
    if edit.proposer.prompts:
        asking.ask_for_kernels(
            edit, idea, edit.width.branches if edit.width.ideas else edit.settings.branches
        )


def _attach(edit: Edit, idea: Idea, kernel: bank.BankKernel, user: Actor) -> None:
    if kernel.target != edit.settings.target:
        raise Refused(f"{kernel.key} is for the {kernel.target} target.", "bank_kernel")
    fitted = bank.fit(kernel, edit.admission)
    if not fitted and not edit.proposer.prompts:
        raise Refused(
            f"{kernel.key} does not fit this operator, and the run has no model to adapt it.", "bank_kernel"
        )
    stored = tree.store_kernel(kernel.target, (fitted or kernel).source)
    edit.update(idea, bank_kernel=stored)
    if fitted:
        tree.give_kernel(edit, tree.add_branch(edit, idea, "", origin=Origin.BANK, author=user), stored)


def _have_confirmed(edit: Edit, branch: Branch) -> None:
    if branch.status == BranchStatus.OK and branch.state == BranchState.DONE and not branch.confirmed:
        edit.update(branch, state=BranchState.SHORTLISTED)


def _confirm_a_successor(edit: Edit) -> None:
    """A finished run may have confirmed only the kernel that has now been pruned."""
    run = edit.run
    if run.state != RunState.FINISHED or run.best or budget.reached_cap(edit, needs_model=False):
        return
    if tree.passing(edit).exists():
        control.reopen(edit, needs_model=False)  # it confirms its fastest kernel before it ends again


def _subtree(node: Node) -> tuple[list[Idea], list[Branch]]:
    ideas: dict[int, Idea] = {}
    branches: dict[int, Branch] = {}
    new_ideas = list(Idea.objects.filter(pk=node.pk)) if isinstance(node, Idea) else []
    new_branches = list(Branch.objects.filter(pk=node.pk)) if isinstance(node, Branch) else []
    while new_ideas or new_branches:
        ideas |= {idea.pk: idea for idea in new_ideas}
        branches |= {branch.pk: branch for branch in new_branches}
        below = Branch.objects.filter(Q(idea__in=new_ideas, parent=None) | Q(parent__in=new_branches))
        new_ideas, new_branches = list(Idea.objects.filter(parent__in=new_branches)), list(below)
    return list(ideas.values()), list(branches.values())


def _branches_of(node: Node) -> QuerySet[Branch]:
    return Branch.objects.filter(idea=node) if isinstance(node, Idea) else Branch.objects.filter(pk=node.pk)
