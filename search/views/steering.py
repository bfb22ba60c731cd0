"""What a person does to a run, and to the nodes of its tree."""

from django.contrib import messages
from django.db.models import F
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from search import accounts, engine
from search.errors import Refused
from search.forms.sources import KernelForm
from search.models import Branch, BranchStatus, Idea, Run
from search.text import count
from search.views.access import Request, action, done, needs
from search.views.inputs import find_node, posted_count, submitted
from search.views.nodes import node_id


@action(accounts.can_launch)
def pause(request: Request, pk: int) -> HttpResponse:
    engine.pause(get_object_or_404(Run, pk=pk))
    return done("Paused. Work that is under way ends, and nothing new starts.")


@action(accounts.can_launch)
def resume(request: Request, pk: int) -> HttpResponse:
    engine.resume(get_object_or_404(Run, pk=pk))
    return done("Resumed.")


@action(accounts.can_launch)
def cancel(request: Request, pk: int) -> HttpResponse:
    engine.cancel(get_object_or_404(Run, pk=pk))
    return done("Cancelled. What it has found is kept.")


@action(accounts.can_launch)
def add_idea(request: Request, pk: int, name: str) -> HttpResponse:
    run = get_object_or_404(Run, pk=pk)
    idea = engine.add_idea(
        run,
        request.POST.get("text", ""),
        parent=_kernel_at(find_node(run, name)),
        category=request.POST.get("category", ""),
        bank_kernel=request.POST.get("bank_kernel", ""),
        user=request.user,
    )
    return done("The idea is added.", node_id(idea))


@action(accounts.can_launch)
def attach(request: Request, pk: int, name: str) -> HttpResponse:
    idea = _below_root(pk, name)
    if not isinstance(idea, Idea):
        raise Refused("A bank kernel is attached to an idea.")
    engine.attach_bank_kernel(idea, request.POST.get("bank_kernel", ""), user=request.user)
    return done("The bank kernel is attached.")


@action(accounts.can_launch)
def pin(request: Request, pk: int, name: str) -> HttpResponse:
    pinned = "undo" not in request.POST
    engine.pin(_below_root(pk, name), pinned)
    return done("Pinned: it seeds every later round." if pinned else "Unpinned.")


@action(accounts.can_launch)
def prune(request: Request, pk: int, name: str) -> HttpResponse:
    pruned = "undo" not in request.POST
    engine.prune(_below_root(pk, name), pruned)
    return done("Pruned: nothing more grows from it." if pruned else "Restored.")


@action(accounts.can_launch)
def search_on(request: Request, pk: int, name: str) -> HttpResponse:
    rounds = posted_count(request, "rounds")
    rounds = 1 if rounds is None else rounds
    engine.search_on(_below_root(pk, name), rounds=rounds)
    return done(f"Searching on from here for {count(rounds, 'round')}.")


@needs(accounts.can_launch)
def write_kernel(request: Request, pk: int, name: str) -> HttpResponse:
    """Edits the kernel at a node, or writes a new one for an idea or the root."""
    run = get_object_or_404(Run.objects.select_related("admission"), pk=pk)
    node = find_node(run, name)
    parent = node if isinstance(node, Branch) else None
    idea = node if isinstance(node, Idea) else None
    form = KernelForm(*submitted(request))
    if parent and parent.kernel:
        form.initial["source"] = parent.kernel.source
    if form.is_valid():
        with form.catching_refusals():
            source, text = form.cleaned_data["source"], form.cleaned_data["text"]
            branch = engine.submit_kernel(run, source, parent=parent, idea=idea, text=text, user=request.user)
            messages.success(request, f"It is {branch} of this run.")
            return redirect(f"{reverse('run', args=[pk])}?node={node_id(branch)}")
    return render(
        request, "runs/write.html", {"run": run, "name": name, "parent": parent, "idea": idea, "form": form}
    )


def _below_root(pk: int, name: str) -> Idea | Branch:
    if (node := find_node(get_object_or_404(Run, pk=pk), name)) is None:
        raise Refused("Choose an idea or a kernel for this.")
    return node


def _kernel_at(node: Idea | Branch | None) -> Branch | None:
    """Ideas hang under kernels: an idea stands for its fastest kernel, or for its parent if it has none."""
    if not isinstance(node, Idea):
        return node
    passed = node.branches.filter(status=BranchStatus.OK)
    return passed.order_by(F("time_ms").asc(nulls_last=True)).first() or node.parent
